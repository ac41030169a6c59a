-- Adding to a run's stream, and telling the processes that watch it. See inbox.py.
local LONGEST_INBOX = 10000
-- The runs whose streams have grown, their watchers' keys, and by run whether it has its outcome.
local grown, watcher_keys, has_ended = {}, {}, {}

local function tell_watchers_of(run)
  local watchers = redis.call('HGETALL', keys.watchers(run))
  for i = 1, #watchers, 2 do
    if has_ended[run] or watchers[i + 1] == 'event' then
      -- The inbox of a process that has died expires, and is not made again.
      redis.call('XADD', watchers[i], 'NOMKSTREAM', 'MAXLEN', '~', LONGEST_INBOX, '0-*', 'run', run)
      redis.call('HDEL', keys.watchers(run), watchers[i])
    end
  end
end

local function tell_watchers()
  if redis.call('EXISTS', unpack(watcher_keys)) == 0 then return end
  for _, run in ipairs(grown) do tell_watchers_of(run) end
end

local function append_entry(run, id, field, entry)
  local is_outcome = redis.call('XADD', keys.events(run), id, field, entry) == '1-0'
  if has_ended[run] == nil then
    grown[#grown + 1], watcher_keys[#grown + 1] = run, keys.watchers(run)
    at_the_end[tell_watchers] = true
  end
  has_ended[run] = has_ended[run] or is_outcome
end
