-- The algorithms of ../algorithm, whose comments explain them. A differential test checks that the two agree.
--
-- Arguments, the answer and stored values are little-endian doubles. Times are in microseconds.
--   KEYS     a pair for each key: its counter, and its quotas; or, to probe with no steps, one key that does not exist
--   ARGV[1]  not_after, a random generation, whether to go by each step's own time
--   ARGV[2]  steps: action, count, time, a receipt's generation and mark, a settled cost; then for each of `count` charges:
--            which pair, cost, shadow, algorithm, limit, capacity, window, ban (or -1), ban_for (or 0), penalty
--   answer   Redis's time; then, unless that is past not_after, for each charge:
--            outcome, remaining, wait, a receipt's generation (or 0) and mark
--   counter  generation, strikes, when they end; then a bucket's at, debt, limit and window,
--            or a log's pairs of until and amount, in the order in which they end
--   quotas   in MessagePack, every counter and streak of a key that has several counters or any streak
--
-- Nodes of the first release know only the counter key, and read and write it alongside this script. So it keeps their
-- layout, and holds the longest-lived counter and streak. Where there is no quotas key, "when they end" is the negated
-- tag of the counter's quota, which those nodes take for a time in the past.

local CHARGE, PEEK, REFUND, RESET, SETTLE = 1, 3, 4, 5, 6
local FIXED, TOKEN_BUCKET = 1, 2
local NO_PENALTY, RESTART = 0, 1
local ALLOWED, REFUSED, BANNED = 0, 1, 2
local MAX_EXACT_LIMIT, MAX_USES, MAX_QUOTAS, MAX_AMOUNT = 10, 11, 4, 2 ^ 53 - 1
local LARGE_LIMIT = 2 ^ 32
local DAY = 86400e6
local MAX_SPAN = 3660 * DAY

-- Positions in a counter. It also has the fields of its quota: limit, capacity and window.
local GENERATION, STRIKES, STRIKES_END, FIRST = 1, 2, 3, 4
local AT, DEBT, LIMIT, WINDOW = 4, 5, 6, 7

local min, max, ceil = math.min, math.max, math.ceil
local pack, unpack_from = struct.pack, struct.unpack

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local answer = { pack('<d', now) }
local not_after, generations, own_time = unpack_from('<ddd', ARGV[1])
if ARGV[2] == '' then
  -- This writes nothing, since the key does not exist, but a Redis that is full or read-only refuses it.
  redis.call('SET', KEYS[1], '', 'XX')
  return answer[1]
end
if now > not_after then return answer[1] end

-- The sliding and the fixed window.

local log = {}

function log.fresh()
  return { 0, 0, 0 }
end

function log.holds(numbers)
  return numbers % 2 == 1 and numbers >= 3 and numbers <= 3 + 2 * MAX_USES
end

function log.clear_at(counter)
  return counter[FIRST] and counter[#counter - 1] or 0
end

log.horizon = log.clear_at

function log.usage(counter)
  local used, wait = 0, 0
  for use = #counter - 1, FIRST, -2 do
    if counter[use] <= now then break end
    used, wait = used + counter[use + 1], counter[use] - now
  end
  return used, wait
end

function log.wait(counter, room)
  local kept = 0
  for use = #counter - 1, FIRST, -2 do
    kept = kept + counter[use + 1]
    if kept > room then return max(counter[use] - now, 0) end
  end
  return 0
end

local function remove_use(counter, use)
  table.remove(counter, use)
  table.remove(counter, use)
end

function log.add(counter, cost, limit, is_fixed)
  while counter[FIRST] and counter[FIRST] <= now do remove_use(counter, FIRST) end
  local ends = is_fixed and counter[FIRST] or now + counter.window
  local grain = limit <= MAX_EXACT_LIMIT and 1 or ceil(counter.window / MAX_EXACT_LIMIT)
  local near = #counter - 1
  while near >= FIRST and counter[near] > ends do near = near - 2 end
  if near >= FIRST and counter[near] >= ends - math.fmod(ends, grain) then
    counter[near], counter[near + 1] = ends, counter[near + 1] + cost
  else
    table.insert(counter, near + 2, cost)
    table.insert(counter, near + 2, ends)
  end
  if #counter > 3 + 2 * MAX_USES then
    counter[FIRST + 3] = counter[FIRST + 3] + counter[FIRST + 1]
    remove_use(counter, FIRST)
  end
end

function log.add_from_other_quota(counter, cost, is_fixed)
  local counted = min(cost, MAX_AMOUNT - log.usage(counter))
  counter.saturated = counter.saturated or counted < cost
  if counted > 0 then log.add(counter, counted, MAX_AMOUNT, is_fixed) end
end

function log.has_expired(quota, _, charged)
  return now - charged >= quota.window
end

function log.give_back(counter, cost, kept, charged, is_fixed)
  local ends = charged + counter.window
  if is_fixed then ends = log.clear_at(counter) <= ends and log.clear_at(counter) or 0 end
  if ends <= now then return end
  for use = FIRST, #counter, 2 do
    if counter[use] >= ends then
      counter[use + 1] = counter[use + 1] - (cost - kept)
      if counter[use + 1] <= 0 then remove_use(counter, use) end
      return
    end
  end
end

function log.convert(source, counter)
  for use = FIRST, #source, 2 do
    local ends = source[use] + (counter.window - source.window)
    if source[use] > now and ends > now then
      table.insert(counter, ends)
      table.insert(counter, source[use + 1])
    end
  end
end

function log.tag(counter)
  return counter.window
end

-- Without a tag, the window is at least as long as the time that is left.
function log.restore(counter, tag)
  local left = log.clear_at(counter) - now
  counter.guessed = tag <= 0 or left > tag
  counter.window = counter.guessed and max(left, 1) or tag
end

function log.counts_by(counter, quota)
  if counter.guessed then return log.clear_at(counter) <= now + quota.window end
  return counter.window == quota.window
end

-- The token bucket.

local bucket = {}

function bucket.fresh()
  return { 0, 0, 0, 0, 0, 1, 1 }
end

function bucket.holds(numbers)
  return numbers == WINDOW
end

-- The debt that one token is.
local function token(limit, window)
  return limit >= LARGE_LIMIT and 1 or window
end

local function own_token(counter)
  return token(counter[LIMIT], counter[WINDOW])
end

local function paid_since(since, limit, window)
  return max(now - since, 0) / (limit >= LARGE_LIMIT and window or 1) * limit
end

local function debt(counter)
  return max(counter[DEBT] - paid_since(counter[AT], counter[LIMIT], counter[WINDOW]), 0)
end

local function time_to_pay(counter, owed)
  local limit = counter[LIMIT]
  return owed > 0 and min(ceil(owed / limit * (limit >= LARGE_LIMIT and counter[WINDOW] or 1)), MAX_SPAN) or 0
end

local function rescale(owed, from, to)
  return from == to and owed or ceil(owed / from * to)
end

local function still_owed(quota, cost, charged)
  return max(cost * token(quota.limit, quota.window) - paid_since(charged, max(quota.limit, 1), quota.window), 0)
end

local function set_debt(counter, at, owed)
  counter[AT], counter[DEBT], counter[LIMIT], counter[WINDOW] = at, owed, max(counter.limit, 1), counter.window
end

local function clamp(counter)
  local max_debt = counter.capacity * own_token(counter)
  counter.saturated = counter.saturated or counter[DEBT] > max_debt
  counter[DEBT] = min(counter[DEBT], max_debt)
end

function bucket.clear_at(counter)
  return counter[AT] + time_to_pay(counter, counter[DEBT])
end

function bucket.horizon(counter)
  return counter[AT] + time_to_pay(counter, max(counter[DEBT], counter.capacity * own_token(counter)))
end

function bucket.wait(counter, room)
  return time_to_pay(counter, debt(counter) - room * own_token(counter))
end

function bucket.usage(counter)
  local used = min(ceil(debt(counter) / own_token(counter)), MAX_AMOUNT)
  return used, bucket.wait(counter, max(used - 1, 0))
end

function bucket.add(counter, cost)
  local unit = token(counter.limit, counter.window)
  set_debt(counter, now, rescale(debt(counter), own_token(counter), unit) + cost * unit)
end

function bucket.add_from_other_quota(counter, cost)
  bucket.add(counter, cost)
  clamp(counter)
end

function bucket.has_expired(quota, cost, charged)
  return still_owed(quota, cost, charged) == 0
end

function bucket.give_back(counter, cost, kept, charged)
  local owed = still_owed(counter, cost, charged) - still_owed(counter, kept, charged)
  owed = rescale(owed, token(counter.limit, counter.window), own_token(counter))
  counter[AT], counter[DEBT] = now, max(debt(counter) - owed, 0)
end

function bucket.convert(source, counter)
  set_debt(counter, source[AT], rescale(source[DEBT], own_token(source), token(counter.limit, counter.window)))
  clamp(counter)
end

function bucket.tag(counter)
  return counter.capacity
end

function bucket.restore(counter, tag)
  counter.limit, counter.window, counter.guessed = counter[LIMIT], counter[WINDOW], tag <= 0
  counter.capacity = counter.guessed and max(counter.limit, (bucket.usage(counter))) or tag
end

function bucket.counts_by(counter, quota)
  return counter.limit == quota.limit and counter.window == quota.window
    and (counter.guessed or counter.capacity == quota.capacity)
end

-- A key's counters, one for each quota. A state has: kind (log or bucket), is_fixed, generation, counters and streaks.

local function set_quota(target, quota)
  target.limit, target.capacity, target.window = quota.limit, quota.capacity, quota.window
  return target
end

-- Removes the items that `keeps` rejects, and then, if the list is full, the one whose `field` is least.
local function make_room(list, field, keeps)
  for index = #list, 1, -1 do
    if not keeps(list[index]) then table.remove(list, index) end
  end
  if #list < MAX_QUOTAS then return end
  local least = 1
  for index = 2, #list do
    if list[index][field] < list[least][field] then least = index end
  end
  table.remove(list, least)
end

local function normalize(state)
  local only = not state.counters[2] and state.counters[1]
  if only then only.keep_until, only.saturated = state.kind.horizon(only), false end
end

local function counter_clear_at(state, counter)
  return min(state.kind.clear_at(counter), counter.keep_until)
end

local function clear_at(state)
  local latest = 0
  for _, counter in ipairs(state.counters) do latest = max(latest, counter_clear_at(state, counter)) end
  return latest
end

local function derive(state, quota)
  local kind = state.kind
  local fullest = set_quota(kind.fresh(), quota)
  for _, source in ipairs(state.counters) do
    if counter_clear_at(state, source) > now then
      local counter = set_quota(kind.fresh(), quota)
      counter.saturated = source.saturated
      kind.convert(source, counter)
      if kind.usage(counter) > kind.usage(fullest) then fullest = counter end
    end
  end
  fullest.keep_until = 0
  return fullest
end

-- The search starts from the newest, so that a counter whose quota is only guessed comes last.
local function counter_for(state, quota)
  for index = #state.counters, 1, -1 do
    local counter = state.counters[index]
    if counter.keep_until > now and state.kind.counts_by(counter, quota) then return counter end
  end
  return derive(state, quota)
end

local function add(state, quota, cost)
  local kind, counters, own = state.kind, state.counters, counter_for(state, quota)
  if counters[2] or counters[1] ~= own then
    local is_live = clear_at(state) > now
    make_room(counters, 'keep_until', function(other) return is_live and other ~= own and other.keep_until > now end)
    table.insert(counters, own)
    state.changed = true
  end
  set_quota(own, quota).guessed = false
  if cost > 0 then
    kind.add(own, cost, quota.limit, state.is_fixed)
    for index = 1, #counters - 1 do kind.add_from_other_quota(counters[index], cost, state.is_fixed) end
    state.changed = true
  end
  own.keep_until = max(own.keep_until, kind.horizon(own))
  normalize(state)
  return own
end

local function give_back(state, charge, kept, charged)
  local kind, cost = state.kind, charge.cost
  if kind.has_expired(charge, cost, charged) then return end
  for _, counter in ipairs(state.counters) do
    if (not counter.saturated or kind.counts_by(counter, charge)) and not kind.has_expired(counter, cost, charged) then
      kind.give_back(counter, cost, kept, charged, state.is_fixed)
    end
  end
  normalize(state)
  state.changed = true
end

-- Penalties and bans.

local function bans(charge, count)
  return charge.ban >= 0 and count > charge.ban
end

local function blocks(charge, count)
  return bans(charge, count) or (count > 0 and charge.penalty ~= NO_PENALTY)
end

local function inherits(charge, streak)
  return (bans(charge, streak.count) and charge.ban_for > 0)
    or (charge.limit <= streak.limit and charge.capacity <= streak.capacity and charge.window >= streak.window)
end

-- The count and end of the most severe streak that applies to the charge.
local function streak_for(charge)
  local count, ends = 0, 0
  for _, streak in ipairs(charge.state.streaks) do
    if streak.ends > now and inherits(charge, streak) then
      local is_worse = streak.ends > ends or (streak.ends == ends and streak.count > count)
      if bans(charge, streak.count) ~= bans(charge, count) then is_worse = bans(charge, streak.count) end
      if is_worse then count, ends = streak.count, streak.ends end
    end
  end
  return count, ends
end

local function keep_streak(state, quota, count, ends)
  make_room(state.streaks, 'ends', function(other)
    return other.ends > now
      and (other.limit ~= quota.limit or other.capacity ~= quota.capacity or other.window ~= quota.window)
  end)
  table.insert(state.streaks, set_quota({ count = count, ends = ends }, quota))
end

local function strike(charge, count, ends, wait)
  local state, window, penalty = charge.state, charge.window, charge.penalty
  local new_end
  if penalty == NO_PENALTY then
    new_end = count == 0 and state.kind.clear_at(charge.counter) or ends
  elseif penalty == RESTART then
    new_end = now + window
  else
    new_end = now + min(window * 2 ^ min(count, 32), max(DAY, window))
  end
  if charge.ban ~= count then
    new_end = max(new_end, ends)
  elseif charge.ban_for == 0 then
    new_end = max(new_end, ends, now + wait)
  else
    new_end = max(penalty == NO_PENALTY and 0 or new_end, now + charge.ban_for)
  end
  keep_streak(state, charge, count + 1, new_end)
  state.changed = true
  return count + 1, new_end
end

-- The outcome and wait of a refusal, or nothing.
local function judge(charge, cost, attempt)
  local state, wait = charge.state, 0
  charge.counter = counter_for(state, charge)
  if cost > charge.capacity then
    wait = charge.window
  elseif cost > 0 then
    wait = state.kind.wait(charge.counter, charge.capacity - cost)
  end
  local count, ends = 0, 0
  local counts_refusals = charge.ban >= 0 or charge.penalty ~= NO_PENALTY
  if counts_refusals then count, ends = streak_for(charge) end
  if wait == 0 and not blocks(charge, count) then return nil end
  if attempt and cost <= charge.capacity then
    if counts_refusals then count, ends = strike(charge, count, ends, wait) end
    add(state, charge, 0)
  end
  return bans(charge, count) and BANNED or REFUSED, blocks(charge, count) and max(wait, ends - now) or wait
end

-- Reading and writing. Each key is read once and written once, however many steps name it.

local stored, states, names = {}, {}, {}
for key = 1, #KEYS / 2 do names[key] = KEYS[2 * key - 1] end
for first = 1, #names, 1000 do
  local values = redis.call('MGET', unpack(names, first, min(first + 999, #names)))
  for index = 1, #values do stored[first + index - 1] = values[index] end
end

local function layout(numbers)
  return '<' .. string.rep('d', numbers)
end

local function fresh_state(charge)
  local kind = charge.algorithm == TOKEN_BUCKET and bucket or log
  return { kind = kind, is_fixed = charge.algorithm == FIXED, generation = 0, counters = {}, streaks = {} }
end

-- Takes in what a node of the first release has written to the counter key since `copy` was saved.
local function merge(state, copy, counter)
  local kind = state.kind
  local charged = kind.usage(counter) - kind.usage(copy)
  for index = 1, max(#copy, #counter) do copy[index] = counter[index] end
  if charged <= 0 then return end
  copy.keep_until = max(copy.keep_until, kind.clear_at(copy))
  for _, other in ipairs(state.counters) do
    if other ~= copy then kind.add_from_other_quota(other, charged, state.is_fixed) end
  end
end

local function read(charge)
  local state, value = fresh_state(charge), stored[charge.key]
  states[charge.key] = state
  if not (value and state.kind.holds(#value / 8)) then
    state.changed = value
    return state
  end
  local counter = { unpack_from(layout(#value / 8), value) }
  counter[#counter] = nil
  state.generation = counter[GENERATION]

  local count, ends = counter[STRIKES], counter[STRIKES_END]
  local is_new_streak = ends > now
  state.stored_quotas = ends >= 0 and redis.call('GET', KEYS[2 * charge.key])
  local saved = state.stored_quotas and select(2, pcall(cmsgpack.unpack, state.stored_quotas))
  -- The quotas of another generation date from before a reset.
  if type(saved) == 'table' and saved.generation == state.generation then
    local copy = saved.counters[saved.longest]
    is_new_streak = is_new_streak and (count ~= copy[STRIKES] or ends ~= copy[STRIKES_END])
    state.counters, state.streaks = saved.counters, saved.streaks
    merge(state, copy, counter)
  else
    state.kind.restore(counter, -ends)
    state.counters[1] = counter
  end
  if is_new_streak then keep_streak(state, charge, count, ends) end
  normalize(state)
  return state
end

-- A clock that is moved by hand may stand still while Redis's runs on.
local spare_ms = own_time == 1 and 3600e3 or 0

local function write(key, state)
  local kind, counters, quotas_name = state.kind, state.counters, KEYS[2 * key]
  local count, ends = 0, 0
  for _, streak in ipairs(state.streaks) do
    if streak.ends > max(ends, now) then count, ends = streak.count, streak.ends end
  end
  local life = max(clear_at(state), ends) - now
  if life <= 0 then return redis.call('DEL', names[key], quotas_name) end

  local longest = 1
  for index = 2, #counters do
    if kind.clear_at(counters[index]) > kind.clear_at(counters[longest]) then longest = index end
  end
  local counter, ttl = counters[longest], string.format('%.0f', ceil(min(life, 2 * MAX_SPAN) / 1000) + 1 + spare_ms)
  counter[GENERATION], counter[STRIKES], counter[STRIKES_END] = state.generation, count, ends
  if counters[2] or count > 0 then
    local saved = { generation = state.generation, longest = longest, counters = counters, streaks = state.streaks }
    redis.call('SET', quotas_name, cmsgpack.pack(saved), 'PX', ttl)
  else
    if not counter.guessed then counter[STRIKES_END] = -kind.tag(counter) end
    if state.stored_quotas then redis.call('DEL', quotas_name) end
  end
  redis.call('SET', names[key], pack(layout(#counter), unpack(counter)), 'PX', ttl)
end

-- The steps.

local function take(charge, cost)
  if clear_at(charge.state) <= now then
    generations = generations + 1
    charge.state.generation = generations
  end
  return add(charge.state, charge, cost)
end

local function decide(charges, count, action)
  local stopped = false
  for index = 1, count do
    local charge = charges[index]
    local cost = charge.cost
    for earlier = 1, index - 1 do
      local other = charges[earlier]
      if other.state == charge.state and not other.refusal then cost = min(cost + other.cost, MAX_AMOUNT) end
    end
    charge.refusal, charge.wait = judge(charge, cost, action ~= PEEK)
    stopped = stopped or (charge.refusal and charge.shadow == 0)
  end
  for index = 1, count do
    local charge = charges[index]
    local state = charge.state
    if charge.refusal then
      answer[#answer + 1] = pack('<ddddd', charge.refusal, 0, charge.wait, 0, 0)
    else
      local generation, counter = 0, charge.counter
      if action == CHARGE and not stopped and charge.cost > 0 then
        counter = take(charge, charge.cost)
        generation = state.generation
      elseif action == CHARGE and not stopped then
        counter = counter_for(state, charge)
      end
      local used, wait = state.kind.usage(counter)
      answer[#answer + 1] = pack('<ddddd', ALLOWED, max(charge.capacity - used, 0), wait, generation, now)
    end
  end
end

local function settle(charge, cost, generation, mark)
  local state = charge.state
  if cost > charge.cost then
    local room = state.kind == log and MAX_AMOUNT - log.usage(counter_for(state, charge)) or math.huge
    take(charge, min(cost - charge.cost, room))
  elseif cost < charge.cost and state.generation == generation then
    give_back(state, charge, cost, mark)
  end
  charge.cost, charge.ban, charge.penalty = 1, -1, NO_PENALTY
  decide({ charge }, 1, PEEK)
end

local steps, at, charges = ARGV[2], 1, {}
while at <= #steps do
  local action, count, step_time, generation, mark, settled
  action, count, step_time, generation, mark, settled, at = unpack_from('<dddddd', steps, at)
  if own_time == 1 then now = step_time end
  for index = 1, count do
    local charge = charges[index] or {}
    charge.key, charge.cost, charge.shadow, charge.algorithm, charge.limit, charge.capacity, charge.window,
      charge.ban, charge.ban_for, charge.penalty, at = unpack_from('<dddddddddd', steps, at)
    charge.state = states[charge.key] or read(charge)
    charges[index] = charge
  end
  if action == REFUND or action == RESET then
    local charge = charges[1]
    if action == RESET then
      local state = fresh_state(charge)
      state.changed, state.stored_quotas, states[charge.key] = true, charge.state.stored_quotas, state
    elseif charge.state.generation == generation then
      give_back(charge.state, charge, 0, mark)
    end
    answer[#answer + 1] = pack('<ddddd', ALLOWED, 0, 0, 0, 0)
  elseif action == SETTLE then
    settle(charges[1], settled, generation, mark)
  else
    decide(charges, count, action)
  end
end

for key, state in ipairs(states) do
  if state.changed or (stored[key] and redis.call('PTTL', names[key]) == -1) then write(key, state) end
end

return table.concat(answer)
