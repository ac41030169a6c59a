-- Take the sessions that Redis has expired out of their indexes.
-- Returns   1 if there may be more
-- @include dispatcher/due
-- @include sessions/recent
local due, more = due_by(keys.idle_sessions, now)
for _, entry in ipairs(due) do
  local index, session = string.match(entry, '^(%S+) (%S+)$')
  if redis.call('EXISTS', session) == 0 then
    redis.call('ZREM', index, session)
    remove_from_recent(session)
  end
  redis.call('ZREM', keys.idle_sessions, entry)
end
return more
