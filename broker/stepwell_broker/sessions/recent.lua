-- A session is among the recent ones of all, and among those of its tenant.
-- @include tenants/owners

local function add_to_recent(session, seq)
  redis.call('ZADD', keys.recent_sessions, seq, session)
  local tenant = tenant_owning(session)
  if tenant then redis.call('ZADD', keys.tenant_sessions(tenant), seq, session) end
end

local function remove_from_recent(session)
  redis.call('ZREM', keys.recent_sessions, session)
  local tenant = tenant_owning(session)
  if tenant then redis.call('ZREM', keys.tenant_sessions(tenant), session) end
end
