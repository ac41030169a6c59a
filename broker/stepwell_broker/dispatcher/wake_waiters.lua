-- Wake the steps for which time alone has made room, and forget the waitlists that are empty.
-- Returns   {now, sent, 1 if there may be more}
-- @include admission/money/accounts
-- @include admission/providers/breakers
-- @include admission/providers/rate_limits
-- @include dispatcher/batches
local LOOK_AGAIN_AFTER = 500
local due, more = due_by(keys.waitlists, now)
for _, waitlist in ipairs(due) do
  if wake(waitlist) then
    redis.call('ZADD', keys.waitlists, now + LOOK_AGAIN_AFTER, waitlist)
  else
    redis.call('ZREM', keys.waitlists, waitlist)
  end
end
return {now, sent, more}
