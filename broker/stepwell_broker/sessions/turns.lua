-- A session's live turns form a queue, of which only the first may run.
-- One whose messages are in another store has its turns here, and no index.
-- @include files/owners
-- @include queue/steps
-- @include sessions/recent

local function open_session(session, seq)
  if redis.call('HSETNX', session.key, 'v', FORMAT) == 1 then
    redis.call('HSET', session.key, 'id', session.id, 'created', whole(now), 'updated', whole(now))
    redis.call('ZADD', session.index, redis.call('INCR', keys.sequence), session.key)
  end
  raise_format(session.key)
  add_to_recent(session.key, seq)
  -- A session is not idle while it has a live turn.
  redis.call('PERSIST', session.key)
  redis.call('PERSIST', keys.session_messages(session.key))
  redis.call('ZREM', keys.idle_sessions, session.index .. ' ' .. session.key)
end

local function start_idle_time(session, index, ttl)
  redis.call('PEXPIREAT', session, whole(now + ttl))
  redis.call('PEXPIREAT', keys.session_messages(session), whole(now + ttl))
  redis.call('ZADD', keys.idle_sessions, now + ttl + 1, index .. ' ' .. session)
  release_session_files(session, now + ttl + 1)
end

-- It returns whether the run is first.
local function join_turns(run, session)
  if session.index then
    open_session(session, redis.call('HGET', keys.run(run), 'seq'))
  else
    -- It is there if the session owns files.
    redis.call('PERSIST', session.key)
  end
  redis.call('SET', keys.last_turn(session.key), run)
  redis.call('HSET', keys.run(run), 'session', session.key)
  return redis.call('RPUSH', keys.session_turns(session.key), run) == 1
end

function writes.take_turn(run, record, session)
  redis.call('HSET', keys.run(run), 'step:' .. FIRST_STEP, record)
  if join_turns(run, session) then enqueue(run .. ':' .. FIRST_STEP, record) end
end

-- A schedule's runs take turns too, so `owner` may be one. It returns whether any turn is left.
local function pass_turn(run, owner)
  local turns = keys.session_turns(owner)
  local was_first = redis.call('LINDEX', turns, 0) == run
  if was_first then redis.call('HDEL', owner, 'copying_at') end
  redis.call('LREM', turns, 1, run)
  local next_turn = redis.call('LINDEX', turns, 0)
  -- Interrupted turns are cancelled one by one, in any order. None may start in between.
  if next_turn and was_first and not read_fields(keys.run(next_turn), {'signal:' .. INTERRUPT}) then
    enqueue_stored(next_turn .. ':' .. FIRST_STEP)
  end
  return next_turn
end

function writes.pass_turn(run, schedule) pass_turn(run, schedule) end

-- A run must end, so this goes on in a session that a newer Stepwell has since written to. There it
-- only adds messages and passes the turn on. Only a short turn is copied here: see copy_turn.lua.
function writes.end_turn(run, session, index, copy, ttl, replaced)
  local messages = keys.session_messages(session)
  if copy then
    if replaced > 0 then redis.call('RPOP', messages, replaced) end
    for _, message in ipairs(redis.call('LRANGE', keys.transcript(run), 0, -1)) do
      redis.call('RPUSH', messages, message)
    end
    raise_format(session)
    redis.call('HSET', session, 'updated', whole(now))
  end
  local was_saved = index == '' and redis.call('EXISTS', keys.transcript(run)) == 1
  if copy or was_saved or redis.call('HGET', session, 'copying_at') then
    give_files_to_session(run, session)
  end
  if pass_turn(run, session) then return end
  if index ~= '' and redis.call('EXISTS', messages) == 0
    and not is_newer(redis.call('HGET', session, 'v')) then
    release_session_files(session, now)
    redis.call('DEL', session)
    redis.call('ZREM', index, session)
    remove_from_recent(session)
  elseif index ~= '' and ttl > 0 then
    start_idle_time(session, index, ttl)
  elseif ttl > 0 then
    expire_session_files(session, ttl)
  end
end
