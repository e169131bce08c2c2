-- A queue is a stream with one group. An entry stays in the stream until it is done; the group's count of its
-- deliveries is its attempt. One that waits for a retry is out of the group's pending list and in the sorted set
-- `delayed`, as "<id> <attempt>", scored by when it is due.
--
-- A message that is published with a delay waits in the stream `waiting`, and its id there in the sorted set `scheduled`.
-- A consumer moves it to the queue when it is due.
local stream, delayed, scheduled, waiting = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local operation, group = ARGV[1], 'wrpc'

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- A full Redis refuses a script's first write if that takes memory, and none after it. Only draining frees that memory,
-- so the writes that draining needs follow one that changes nothing.
local function write_even_if_full()
  redis.call('ZREM', delayed, '')
end

-- Redis does nothing else meanwhile, so one run moves only so many messages and bytes.
local function move_scheduled()
  local bytes = 0
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', scheduled, '-inf', now(), 'LIMIT', 0, 1000)) do
    write_even_if_full()
    local entry = redis.call('XRANGE', waiting, id, id)[1]
    if entry then
      redis.call('XADD', stream, '*', unpack(entry[2]))
      redis.call('XDEL', waiting, id)
      bytes = bytes + #entry[2][2]
    end
    redis.call('ZREM', scheduled, id)
    if bytes > 8 * 1024 * 1024 then break end
  end
end

if operation == 'create' then
  write_even_if_full()
  local created = redis.pcall('XGROUP', 'CREATE', stream, group, 0, 'MKSTREAM')
  if created.err and not string.find(created.err, 'BUSYGROUP') then return created end
elseif operation == 'add' then -- fields and values
  write_even_if_full()
  redis.call('XADD', stream, '*', unpack(ARGV, 2))
elseif operation == 'add_dead' then -- the most that may be kept, fields and values
  if redis.call('XLEN', stream) >= tonumber(ARGV[2]) then
    return redis.error_reply('ERR this queue already has ' .. ARGV[2] .. ' dead letters: put some back or discard them')
  end
  -- A dead letter takes the place of its message, which would otherwise keep a full Redis from draining.
  write_even_if_full()
  redis.call('XADD', stream, '*', unpack(ARGV, 3))
elseif operation == 'schedule' then -- the most that may wait, the delay in milliseconds, fields and values
  if redis.call('ZCARD', scheduled) >= tonumber(ARGV[2]) then
    return redis.error_reply('ERR ' .. ARGV[2] .. ' delayed messages already wait for this queue')
  end
  local id = redis.call('XADD', waiting, '*', unpack(ARGV, 4))
  redis.call('ZADD', scheduled, now() + ARGV[3], id)
elseif operation == 'done' then -- ids
  redis.call('XACK', stream, group, unpack(ARGV, 2))
  redis.call('XDEL', stream, unpack(ARGV, 2))
elseif operation == 'extend' then -- ids
  ARGV[#ARGV + 1] = 'JUSTID'
  redis.call('XCLAIM', stream, group, group, 0, unpack(ARGV, 2))
elseif operation == 'delay' then -- an id, its next attempt and a wait in milliseconds, for each
  local start = now()
  write_even_if_full()
  for index = 2, #ARGV, 3 do
    local id = ARGV[index]
    if redis.call('XPENDING', stream, group, id, id, 1)[1] then
      redis.call('ZADD', delayed, start + ARGV[index + 2], id .. ' ' .. ARGV[index + 1])
      redis.call('XACK', stream, group, id)
    end
  end
elseif operation == 'reclaim' then -- how many, and the lease in milliseconds
  move_scheduled()
  local max_count, claimed = tonumber(ARGV[2]), {}
  local function claim(id, attempt)
    local entry = redis.call('XCLAIM', stream, group, group, 0, id, 'FORCE', 'RETRYCOUNT', attempt)[1]
    if entry then
      claimed[#claimed + 1] = { id, entry[2], tonumber(attempt) }
    else
      redis.call('XACK', stream, group, id)
    end
  end
  for _, lapsed in ipairs(redis.call('XPENDING', stream, group, 'IDLE', ARGV[3], '-', '+', max_count)) do
    claim(lapsed[1], lapsed[4] + 1)
  end
  for _, due in ipairs(redis.call('ZRANGEBYSCORE', delayed, '-inf', now(), 'LIMIT', 0, max_count - #claimed)) do
    claim(string.match(due, '^(%S+) (%d+)$'))
    redis.call('ZREM', delayed, due)
  end
  return claimed
end
