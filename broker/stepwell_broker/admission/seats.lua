-- A tenant's `max_running`. A run has a *seat* for as long as one of its steps is ready or leased.
-- That follows from the run's steps and not from a worker, so a dead worker leaks none.
-- @include admission/lines

local function seats_of(tenant) return keys.seats(keys.tenant(tenant)) end

local function has_seat(id, tenant) return redis.call('HEXISTS', seats_of(tenant), (split(id))) == 1 end

local function has_free_seat(tenant)
  local most = entry_of(tenant).max_running
  return not most or redis.call('HLEN', seats_of(tenant)) < most
end

local function hold_seat(id, tenant)
  local run, step = split(id)
  if entry_of(tenant).max_running and redis.call('HSETNX', keys.run(run), 'seat:' .. step, 1) == 1 then
    redis.call('HINCRBY', seats_of(tenant), run, 1)
  end
end

-- It returns false if the step has joined its tenant's line for a seat.
local function take_seat(id, place)
  local tenant = place.tenant
  if place.stage == 'after' or not entry_of(tenant).max_running then return true end
  local is_awaited = redis.call('EXISTS', keys.line(seats_of(tenant))) == 1
  if has_seat(id, tenant) or (not is_awaited and has_free_seat(tenant)) then
    hold_seat(id, tenant)
    return true
  end
  join_line(seats_of(tenant), id, place, order_of(place))
  return false
end

local function next_seated(tenant)
  local id = next_in_line(seats_of(tenant), function(first)
    return has_free_seat(tenant) or has_seat(first, tenant)
  end)
  if id then hold_seat(id, tenant) end
  return id
end

-- By run, the tenants of those that may have no more use for their seats. The same commit may yet
-- enqueue their next step.
local vacated = {}

local function let_go_of_seat(run, tenant)
  if redis.call('HINCRBY', seats_of(tenant), run, -1) <= 0 then vacated[run] = tenant end
end
