-- A tenant's totals are sums over its kept runs, children included. Each has the tenant's key in
-- its field `tenant`, and what its own calls have cost in `tenant_cost`.

local function index_for_tenant(run, tenant, status, seq)
  write_score(keys.tenant_runs(tenant, status), run, seq)
  if status == 'queued' then write_score(keys.tenant_queued_since(tenant), run, now) end
end

local function unindex_for_tenant(run, tenant, status)
  write_score(keys.tenant_runs(tenant, status), run, false)
  if status == 'queued' then write_score(keys.tenant_queued_since(tenant), run, false) end
end

-- A child needs no `name`, since its root has joined.
local function join_tenant(run, tenant, name)
  local status, seq = unpack(redis.call('HMGET', keys.run(run), 'status', 'seq'))
  if redis.call('HINCRBY', keys.tenant_totals(tenant), 'runs', 1) == 1 and name then
    redis.call('HSET', keys.tenant_totals(tenant), 'name', name)
    redis.call('ZADD', keys.tenants, 0, name)
  end
  redis.call('HSET', keys.run(run), 'tenant', tenant)
  index_for_tenant(run, tenant, status, seq)
end

local function take_from_tenant(tenant, runs, cost)
  local totals = keys.tenant_totals(tenant)
  if redis.call('HINCRBY', totals, 'runs', '-' .. runs) > 0 then
    if cost and cost ~= '0' then redis.call('HINCRBY', totals, 'cost', '-' .. cost) end
    return
  end
  local name = redis.call('HGET', totals, 'name')
  if name and redis.call('HEXISTS', tenant, 'v') == 0 then redis.call('ZREM', keys.tenants, name) end
  redis.call('DEL', totals)
end

local function leave_tenant(run, tenant)
  local status, cost = unpack(redis.call('HMGET', keys.run(run), 'status', 'tenant_cost'))
  unindex_for_tenant(run, tenant, status)
  take_from_tenant(tenant, 1, cost)
end

function writes.add_tenant_cost(run, tenant, amount)
  redis.call('HINCRBY', keys.run(run), 'tenant_cost', amount)
  redis.call('HINCRBY', keys.tenant_totals(tenant), 'cost', amount)
end
