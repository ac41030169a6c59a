-- A batch's totals are sums over its root runs. Each has the batch's key in its field `batch`, and
-- what its tree and its predecessors' have spent in `batch_cost`.
-- @include tenants/owners

local function add_to_batch(batch, field, amount)
  if redis.call('HINCRBY', batch, field, amount) == 0 then redis.call('HDEL', batch, field) end
end

local function join_batch(run, batch)
  local status, seq = unpack(redis.call('HMGET', keys.run(run), 'status', 'seq'))
  if redis.call('HINCRBY', batch.key, 'runs', 1) == 1 then
    redis.call('HSET', batch.key, 'v', FORMAT, 'name', batch.name, 'created', whole(now))
    redis.call('ZADD', keys.batches, seq, batch.key)
    local tenant = tenant_owning(batch.key)
    if tenant then redis.call('ZADD', keys.tenant_batches(tenant), seq, batch.key) end
  end
  add_to_batch(batch.key, status, 1)
  redis.call('HSET', keys.run(run), 'batch', batch.key)
end

local function add_batch_cost(root, amount)
  local batch = redis.call('HGET', keys.run(root), 'batch')
  if not batch then return end
  redis.call('HINCRBY', keys.run(root), 'batch_cost', amount)
  add_to_batch(batch, 'cost', amount)
end

local function take_from_batch(batch, status, cost)
  if redis.call('HINCRBY', batch, 'runs', -1) <= 0 then
    redis.call('DEL', batch)
    redis.call('ZREM', keys.batches, batch)
    local tenant = tenant_owning(batch)
    if tenant then redis.call('ZREM', keys.tenant_batches(tenant), batch) end
  else
    add_to_batch(batch, status, -1)
    if cost then add_to_batch(batch, 'cost', '-' .. cost) end
  end
end

-- It returns the cost that the run takes with it, if any.
local function leave_batch(run)
  local key = keys.run(run)
  local batch, status, cost = unpack(redis.call('HMGET', key, 'batch', 'status', 'batch_cost'))
  redis.call('HDEL', key, 'batch', 'batch_cost')
  take_from_batch(batch, status, cost)
  return cost
end
