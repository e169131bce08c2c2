-- An event log is a stream whose ids are microseconds, so that it can be trimmed by age. Each entry has a header,
-- "1 <tag> <time> <previous> <count>", and a body.
local stream, operation = KEYS[1], ARGV[1]

local function integer(number)
  return string.format('%.0f', number)
end

if operation == 'append' then
  local name, header, body, max_entries, max_age, channel, log = unpack(ARGV, 2)
  local time = redis.call('TIME')
  local now = time[1] * 1000000 + time[2]
  local sequence = now
  local last = redis.call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
  if last then
    local last_sequence = string.match(last[1], '^%d+')
    local last_tag, last_count = string.match(last[2][2], '^1 (%x+) %d+ %S+ (%d+)$')
    if not last_tag then return redis.error_reply('ERR the last entry of the event log has an unknown format') end
    local own, count = string.match(header, '^(1 %x+ %d+) %S+ (%d+)$')
    header = own .. ' ' .. last_tag .. '-' .. last_sequence .. ' ' .. integer(last_count + count)
    sequence = math.max(now, last_sequence + 1)
  end
  local id = redis.call('XADD', stream, 'MAXLEN', max_entries, integer(sequence) .. '-0', name, header, 'body', body)
  redis.call('XTRIM', stream, 'MINID', integer(math.max(0, now - max_age * 1000)))
  redis.call('PEXPIRE', stream, max_age)
  -- The value is stored, so an announcement that an ACL forbids must not fail the push.
  redis.pcall('PUBLISH', channel, log)
  return { { id, { name, header, 'body', body } } }
else -- XRANGE or XREVRANGE, the two ends, and the most entries and bytes
  local from, to, max_count, max_bytes = ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])
  local entries, bytes = {}, 0
  while #entries < max_count and bytes < max_bytes do
    local count = math.min(16, max_count - #entries)
    local page = redis.call(operation, stream, from, to, 'COUNT', count)
    for _, entry in ipairs(page) do
      entries[#entries + 1] = entry
      bytes = bytes + #entry[2][#entry[2]]
    end
    if #page < count then break end
    from = '(' .. page[#page][1]
  end
  return entries
end
