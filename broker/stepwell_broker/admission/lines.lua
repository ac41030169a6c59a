-- A line gives out waiting steps in turn: between tenants by weight, within a tenant by priority,
-- and within a priority between groups, such as batches. It serves queues, rate limits and seats.
--
-- It is a tree of sorted sets, each named by its path. The tenants and the groups are *rounds*: the
-- member with the lowest score goes next, and its score then grows by 1 / its weight.

-- A round's first member. Its score is minus that of the last member that was served.
local CLOCK = '!'
-- Who joins a round goes before those that have just had a turn. A flood of newcomers starves nobody.
local NEWCOMERS_IN_A_TURN = 16
-- In a longer round, a run that waited a round for each step would run out of time. So the steps of
-- young runs go in the member AHEAD, whose score stays 0, and the turns go to starting runs.
local CROWD, AHEAD = 64, '^'
-- The next lower priority has a turn once it has been passed over so often.
local MOST_PASSES = 16

local entries = {}
local function entry_of(tenant)
  if not entries[tenant] then
    local set = tenant == '' and {} or redis.call('HMGET', keys.tenant(tenant), 'weight', 'max_running')
    entries[tenant] = {weight = tonumber(set[1]) or 1, max_running = tonumber(set[2])}
  end
  return entries[tenant]
end

-- queue/records.py writes a step's record.
local function place_of(record)
  local queue, stage = string.match(record, '^([^%s:]+):?(%S*)')
  local tenant, priority, group = string.match(record, '\t([^:]*):(%d):(.*)$')
  return {queue = queue, stage = stage, tenant = tenant or '', priority = priority or '1', group = group or ''}
end

local function below(node, member) return node .. ':' .. member end

-- It returns whether the member is new there.
local function enter_round(round, member, weight)
  local clock, score = unpack(redis.call('ZMSCORE', round, CLOCK, member))
  if score then return false end
  clock = tonumber(clock) or -1
  score = member == AHEAD and 0 or 1 / weight / NEWCOMERS_IN_A_TURN - clock
  redis.call('ZADD', round, clock, CLOCK, score, member)
  return true
end

local function goes_ahead(round, place)
  return place.stage == '' and redis.call('ZCARD', round) > CROWD
end

-- Within its group, the step with the lowest `order` goes first.
local function join_line(owner, id, place, order)
  local tenants = keys.line(owner)
  if goes_ahead(tenants, place) then
    redis.call('ZADD', below(tenants, AHEAD), order, id)
    return enter_round(tenants, AHEAD)
  end
  local priorities = below(tenants, place.tenant)
  local groups = below(priorities, place.priority)
  local group = goes_ahead(groups, place) and AHEAD or place.group
  local is_in_its_round = was_just_added_to(below(groups, group))
  write_score(below(groups, group), id, order)
  if is_in_its_round then return end
  if enter_round(groups, group, 1) and redis.call('ZADD', priorities, 'NX', 0, place.priority) == 1 then
    enter_round(tenants, place.tenant, entry_of(place.tenant).weight)
  end
end

-- It returns whether the step was at that path. What it leaves empty goes too.
local function remove_at(path, owner, id)
  local nodes = {keys.line(owner)}
  for depth, member in ipairs(path) do nodes[depth + 1] = below(nodes[depth], member) end
  if redis.call('ZREM', nodes[#nodes], id) == 0 then return false end
  if redis.call('EXISTS', nodes[#nodes]) == 1 then return true end
  for depth = #path, 1, -1 do
    local is_round = depth ~= 2
    if redis.call('ZCARD', nodes[depth]) > (is_round and 2 or 1) then
      redis.call('ZREM', nodes[depth], path[depth])
      break
    end
    redis.call('DEL', nodes[depth])
  end
  return true
end

local function leave_line(owner, id, place)
  return remove_at({place.tenant, place.priority, place.group}, owner, id)
    or remove_at({place.tenant, place.priority, AHEAD}, owner, id)
    or remove_at({AHEAD}, owner, id)
end

local function first_in(round)
  local row = redis.call('ZRANGE', round, 1, 1, 'WITHSCORES')
  return row[1], tonumber(row[2])
end

local function charge(round, member, score, weight)
  if member ~= AHEAD then redis.call('ZADD', round, -score, CLOCK, score + 1 / weight, member) end
end

-- A priority's score is how often it has been passed over. It returns the one whose turn it is, and
-- the arguments of ZADD that count that turn.
local function first_priority(priorities)
  local rows, present, passes = redis.call('ZRANGE', priorities, 0, -1, 'WITHSCORES'), {}, {}
  for i = 1, #rows, 2 do present[#present + 1], passes[rows[i]] = rows[i], tonumber(rows[i + 1]) end
  table.sort(present)
  local counted = {}
  for rank, priority in ipairs(present) do
    local lower = present[rank + 1]
    if not lower then return priority, counted end
    local is_due = passes[lower] >= MOST_PASSES
    counted[#counted + 1], counted[#counted + 2] = is_due and 0 or passes[lower] + 1, lower
    if not is_due then return priority, counted end
  end
end

-- Take out the step whose turn it is, if there is one, and unless `may_go` refuses it.
local function next_in_line(owner, may_go)
  local tenants = keys.line(owner)
  local tenant, tenant_score = first_in(tenants)
  if not tenant then return nil end
  local path, priorities = {tenant}, below(tenants, tenant)
  local steps, groups, group_score, counted = priorities
  if tenant ~= AHEAD then
    path[2], counted = first_priority(priorities)
    groups = below(priorities, path[2])
    path[3], group_score = first_in(groups)
    steps = below(groups, path[3])
  end
  local id = redis.call('ZRANGE', steps, 0, 0)[1]
  if may_go and not may_go(id) then return nil end
  if groups then
    charge(tenants, tenant, tenant_score, entry_of(tenant).weight)
    if counted[1] then redis.call('ZADD', priorities, unpack(counted)) end
    charge(groups, path[3], group_score, 1)
  end
  remove_at(path, owner, id)
  return id
end

-- The steps of runs under way go before the first of a child, and those before the first of a root.
-- So a backlog doesn't stretch the runs in flight.
local STAGES, STAGE_APART = {child = 1, ['1'] = 2}, 2e15
local last_arrival = clock[1] * 1000000 + clock[2]

local function order_of(place, arrival)
  last_arrival = last_arrival + 1
  return whole((STAGES[place.stage] or 0) * STAGE_APART + (arrival or last_arrival))
end

-- Of the `waiting` steps in a line, return at most how many would go before one that joined it now.
local function count_ahead(owner, place, waiting)
  local tenants = keys.line(owner)
  if goes_ahead(tenants, place) then return redis.call('ZCARD', below(tenants, AHEAD)) end
  local group = below(below(below(tenants, place.tenant), place.priority), place.group)
  return waiting - redis.call('ZCOUNT', group, order_of(place), '+inf')
end
