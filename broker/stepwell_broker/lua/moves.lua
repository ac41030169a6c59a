-- The checks that can refuse a commit, and the writes that take more than one command.
-- Each is given the run's id, then its arguments from plans.py.
local checks, moves = {}, {}

function moves.status(run, agent, old, new)
  unindex_run(run, agent, old)
  index_run(run, agent, new, redis.call('HGET', run_key(run), 'seq'))
  redis.call('HSET', run_key(run), 'status', new)
end

function moves.owe(run, step, record, delay, owner, need)
  local id = run .. ':' .. step
  redis.call('HSET', run_key(run), 'step:' .. step, record)
  if owner ~= '' then
    redis.call('HSET', run_key(run), 'parked:' .. step, owner)
    redis.call('ZADD', owner .. ':waiting', need == '0' and place_in_line(id) or need, id)
    redis.call('ZADD', ns .. 'waitlists', 'NX', now, owner)
    -- Room may have come since the step was refused.
    wake(owner)
  elseif delay > 0 then
    redis.call('ZADD', ns .. 'delayed', now + delay, id)
  else
    enqueue(id, record)
  end
end

function moves.drop(run, step)
  local id, key = run .. ':' .. step, run_key(run)
  local record, token, owner = unpack(
    redis.call('HMGET', key, 'step:' .. step, 'lease:' .. step, 'parked:' .. step))
  if token then
    redis.call('ZREM', ns .. 'leases', id)
  elseif record then
    redis.call('ZREM', ns .. 'lane:' .. lane_of(record), id)
    redis.call('ZREM', ns .. 'delayed', id)
    if owner then redis.call('ZREM', owner .. ':waiting', id) end
  end
  redis.call('HDEL', key, 'step:' .. step, 'lease:' .. step, 'parked:' .. step, 'resent:' .. step)
end

function moves.send(_, to, name, signal, due)
  if redis.call('EXISTS', run_key(to)) == 1 then
    redis.call('HSET', run_key(to), 'signal:' .. name, signal)
    redis.call('ZADD', ns .. 'timers', due, to .. ':' .. name)
  end
end

function moves.unsend(run, name)
  redis.call('HDEL', run_key(run), 'signal:' .. name)
  redis.call('ZREM', ns .. 'timers', run .. ':' .. name)
end

function moves.ask(_, id, indexes)
  local seq = redis.call('INCR', ns .. 'sequence')
  for _, index in ipairs(indexes) do redis.call('ZADD', index, seq, id) end
end

-- Metrics. A counter that would overflow must not stop a commit half way, hence pcall.
function moves.tally(_, series, counts)
  for measure, amount in pairs(counts) do
    redis.pcall('HINCRBY', ns .. 'tallies', measure .. ' ' .. series, amount)
  end
end

-- Money. `accounts` are [key, limit], with no limit for a budget, whose own is the one in force.
function checks.afford(_, amount, accounts)
  local wait
  for _, account in ipairs(accounts) do
    local money = read_account(account[1])
    local limit = account[2] or money.limit
    if is_newer(money.format) then return {'newer'} end
    if money.spent + amount > limit then return {'exceeded', account[1], limit, money.spent} end
    if money.spent + money.reserved + amount > limit then wait = {'wait', account[1]} end
  end
  return wait
end

-- Nothing reads a period that is over, and a budget must not grow by a field a day.
local function forget_past_periods(budget)
  local current = periods(now)
  for _, field in ipairs(redis.call('HKEYS', budget)) do
    local suffix = string.match(field, '^spent(:.+)$')
    if suffix and suffix ~= current.day and suffix ~= current.month then
      redis.call('HDEL', budget, field)
    end
  end
end

local function count(accounts, field, amount, at)
  if amount == '0' or amount == '-0' then return end
  for _, account in ipairs(accounts) do
    for _, suffix in pairs(account[2] and {''} or periods(at)) do
      if redis.call('HINCRBY', account[1], field .. suffix, amount) == 0 then
        redis.call('HDEL', account[1], field .. suffix)
      end
    end
  end
end

function moves.reserve(run, step, amount, accounts)
  redis.call('HSET', run_key(run), 'hold:' .. step, amount .. ':' .. whole(now))
  count(accounts, 'reserved', amount, now)
end

function moves.settle(run, step, cost, accounts)
  local amount, at = split(redis.call('HGET', run_key(run), 'hold:' .. step) or '0:' .. whole(now))
  redis.call('HDEL', run_key(run), 'hold:' .. step)
  count(accounts, 'reserved', '-' .. amount, at)
  count(accounts, 'spent', cost, at)
  for _, account in ipairs(accounts) do
    if not account[2] then forget_past_periods(account[1]) end
    wake(account[1])
  end
end

-- Delegation. `ancestors` are [run, the most descendants that it may have].
function checks.descendants(_, ancestors)
  for _, ancestor in ipairs(ancestors) do
    local born = tonumber(redis.call('HGET', run_key(ancestor[1]), 'descendants')) or 0
    if born >= ancestor[2] then return {'descendants'} end
  end
end

function moves.spawn(run, child, root, agent, state, input, record, ancestors)
  for _, ancestor in ipairs(ancestors) do
    redis.call('HINCRBY', run_key(ancestor[1]), 'descendants', 1)
  end
  create_run(child, agent, state, input, record, redis.call('HGET', run_key(run), 'headers'))
  redis.call('RPUSH', run_key(root) .. ':tree', child)
  enqueue(child .. ':m1', record)
end

-- Providers.
function checks.gate(run, gate, step, most_at_once, most_a_minute)
  if not may_pass(gate, run .. ':' .. step, most_at_once, most_a_minute) then
    return {'wait', gate}
  end
end

function moves.enter(_, gate, most_at_once, most_a_minute, slot, lease)
  if most_at_once > 0 then redis.call('ZADD', gate .. ':slots', now + lease, slot) end
  if most_a_minute > 0 then
    redis.call('ZADD', gate .. ':starts', now, slot)
    redis.call('PEXPIRE', gate .. ':starts', 61000)
  end
end

function checks.breaker(run, breaker, step)
  local state = breaker_state(breaker, run .. ':' .. step)
  if state == 'open' then return {'open', breaker} end
  -- Should a later check refuse, this step gives up its lease, and the trial with it.
  if state == 'trial' then redis.call('HSET', breaker, 'trial', run .. ':' .. step) end
end

function moves.model_answered(_, breaker)
  if redis.call('DEL', breaker) == 1 then wake(breaker) end
end

function moves.model_failed(_, breaker, opens_at, cooldown)
  if redis.call('HINCRBY', breaker, 'failures', 1) >= opens_at
    and now >= (tonumber(redis.call('HGET', breaker, 'open_until')) or 0) then
    redis.call('HSET', breaker, 'open_until', whole(now + cooldown))
    redis.call('HDEL', breaker, 'trial')
  end
  redis.call('PEXPIRE', breaker, whole(cooldown + 3600000))
end

-- Sessions. One in another store has its turns here, and no index.
function moves.end_turn(run, session, index, copy, ttl)
  local turns, messages = session .. ':turns', session .. ':messages'
  if copy then
    for _, message in ipairs(redis.call('LRANGE', run_key(run) .. ':messages', 0, -1)) do
      redis.call('RPUSH', messages, message)
    end
    redis.call('HSET', session, 'updated', whole(now))
  end
  local had_the_floor = redis.call('LINDEX', turns, 0) == run
  redis.call('LREM', turns, 1, run)
  local next_turn = redis.call('LINDEX', turns, 0)
  if next_turn then
    if had_the_floor then enqueue_stored(next_turn .. ':m1') end
  elseif index ~= '' and redis.call('EXISTS', messages) == 0 then
    redis.call('DEL', session)
    redis.call('ZREM', index, session)
  elseif index ~= '' and ttl > 0 then
    redis.call('PEXPIREAT', session, whole(now + ttl))
    redis.call('PEXPIREAT', messages, whole(now + ttl))
    redis.call('ZADD', ns .. 'idle-sessions', now + ttl + 1, index .. ' ' .. session)
  end
end
