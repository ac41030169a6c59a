-- Who owns which files. owners.py explains the keys.

local function own_file(owner, id, record)
  if redis.call('HSETNX', keys.files(owner), id, record) == 1 then
    redis.call('HINCRBY', keys.blob((split(record))), 'owners', 1)
  end
end

-- A blob outside Redis is left for the dispatcher to delete.
local function disown_file(owner, id)
  local record = redis.call('HGET', keys.files(owner), id)
  if not record then return end
  redis.call('HDEL', keys.files(owner), id)
  local blob = split(record)
  if redis.call('HINCRBY', keys.blob(blob), 'owners', -1) > 0 then return end
  local url = redis.call('HGET', keys.blob(blob), 'url')
  if url then redis.call('ZADD', keys.unowned_blobs, whole(now), blob .. ' ' .. url) end
  redis.call('UNLINK', keys.blob(blob))
end

-- Have the dispatcher let an owner's files go at `time`, unless its run or session is there then.
local function release_files(owner, time, session)
  if redis.call('EXISTS', keys.files(owner)) == 1 then
    redis.call('ZADD', keys.file_owners, whole(time), owner .. (session and ' ' .. session or ''))
  end
end

local function release_session_files(session, time)
  local owner = redis.call('HGET', session, 'files')
  if owner then release_files(owner, time, session) end
  return owner
end

-- The hash of a session in another store is only there for its files, and goes when they do.
local function expire_session_files(session, ttl)
  if release_session_files(session, now + ttl + 1) then redis.call('PEXPIREAT', session, whole(now + ttl)) end
end

-- The owner is named after a turn, so a later session with the same id has none of these files.
local function give_files_to_session(run, session)
  local records = redis.call('HGETALL', keys.files(run))
  if #records == 0 then return end
  redis.call('HSETNX', session, 'files', 'session-' .. run)
  local owner = redis.call('HGET', session, 'files')
  for i = 1, #records, 2 do own_file(owner, records[i], records[i + 1]) end
end
