-- A session's live turns form a queue, of which only the first may run.
-- One whose messages are in another store has its turns here, and no index.
-- @include queue/steps

-- A run must end, so this goes on in a session that a newer Stepwell has since written to. There it
-- only adds messages and passes the turn on. Only a short turn is copied here: see copy_turn.lua.
function writes.end_turn(run, session, index, copy, ttl)
  local turns, messages = keys.session_turns(session), keys.session_messages(session)
  if copy then
    for _, message in ipairs(redis.call('LRANGE', keys.transcript(run), 0, -1)) do
      redis.call('RPUSH', messages, message)
    end
    raise_format(session)
    redis.call('HSET', session, 'updated', whole(now))
  end
  local was_first = redis.call('LINDEX', turns, 0) == run
  if was_first then redis.call('HDEL', session, 'copying_at') end
  redis.call('LREM', turns, 1, run)
  local next_turn = redis.call('LINDEX', turns, 0)
  if next_turn then
    if was_first then enqueue_stored(next_turn .. ':' .. FIRST_STEP) end
  elseif index ~= '' and redis.call('EXISTS', messages) == 0
    and not is_newer(redis.call('HGET', session, 'v')) then
    redis.call('DEL', session)
    redis.call('ZREM', index, session)
    redis.call('ZREM', keys.recent_sessions, session)
  elseif index ~= '' and ttl > 0 then
    redis.call('PEXPIREAT', session, whole(now + ttl))
    redis.call('PEXPIREAT', messages, whole(now + ttl))
    redis.call('ZADD', keys.idle_sessions, now + ttl + 1, index .. ' ' .. session)
  end
end
