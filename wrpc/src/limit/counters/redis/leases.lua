-- Records one node's claim on a key's leases. ../leases/memory.rs is its twin, and a differential test compares them.
--
-- Times are in microseconds.
--   KEYS[1]  a hash from each node to three little-endian doubles: its leases, the time of its latest claim, and since
--            when it has waited (or infinity)
--   ARGV     node, limit, held, wanted, waited (or -1), the lifetimes of leases and of a place, the time (or -1)
--   answer   how many leases the node may hold

local key, node = KEYS[1], ARGV[1]
local room, held, wanted, waited = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local lifetime, place_lifetime, now = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
local NEVER = math.huge

if now < 0 then
  local time = redis.call('TIME')
  now = time[1] * 1e6 + time[2]
end
local since = waited < 0 and NEVER or math.max(now - waited, 0)

local shares, dead = redis.call('HGETALL', key), {}
for index = 1, #shares, 2 do
  local theirs, claimed_at, waiting_since = struct.unpack('<ddd', shares[index + 1])
  if now - claimed_at >= lifetime then
    dead[#dead + 1] = shares[index]
  elseif shares[index] ~= node then
    local is_ahead = waiting_since < since and now - claimed_at < place_lifetime
    room = math.max(room - theirs - (is_ahead and 1 or 0), 0)
  end
end

local granted = math.min(math.max(room - held, 0), wanted)
if granted == wanted then since = NEVER end
-- This is the first write, which is the only one that a full Redis refuses.
if held + granted > 0 or since < NEVER then
  redis.call('HSET', key, node, struct.pack('<ddd', held + granted, now, since))
  redis.call('PEXPIRE', key, math.ceil(lifetime / 1000))
else
  redis.call('HDEL', key, node)
end
for _, other in ipairs(dead) do
  if other ~= node then redis.call('HDEL', key, other) end
end
return room
