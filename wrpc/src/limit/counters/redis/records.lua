-- One table of records.
--
-- KEYS: a hash of the records by name, their names by revision, their names by end, and the table's revision.
-- ARGV: a revision, to read what came after it; or a name, a record and the milliseconds to keep it ('' for good).

local records, revisions, ends, latest = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local revision = redis.call('GET', latest) or '0'
if #ARGV == 1 and ARGV[1] == revision then
  return { revision, {} }
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function whole(number)
  return string.format('%.0f', number)
end

if #ARGV == 1 then
  local ended, found = {}, {}
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', ends, '-inf', whole(now))) do
    ended[name] = true
  end
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', revisions, '(' .. ARGV[1], '+inf')) do
    -- A record is missing only if Redis has evicted the hash.
    found[#found + 1] = not ended[name] and redis.call('HGET', records, name) or nil
  end
  return { revision, found }
end

-- A revision is at least the time in microseconds, so that it still grows after Redis has lost the table.
local name, record, keep_for = ARGV[1], ARGV[2], tonumber(ARGV[3])
revision = whole(math.max(revision + 1, time[1] * 1000000 + time[2]))
redis.call('SET', latest, revision)
redis.call('HSET', records, name, record)
redis.call('ZADD', revisions, revision, name)
redis.call('ZADD', ends, keep_for and whole(now + keep_for) or '+inf', name)

local last_end = redis.call('ZRANGE', ends, -1, -1, 'WITHSCORES')[2]
for _, ended in ipairs(redis.call('ZRANGEBYSCORE', ends, '-inf', whole(now), 'LIMIT', 0, 1000)) do
  redis.call('HDEL', records, ended)
  redis.call('ZREM', revisions, ended)
  redis.call('ZREM', ends, ended)
end
for _, key in ipairs(KEYS) do
  if last_end == 'inf' then
    redis.call('PERSIST', key)
  else
    redis.call('PEXPIREAT', key, whole(tonumber(last_end)))
  end
end
