-- Adding to a run's stream, and telling the processes that watch it. See inbox.py.
local LONGEST_INBOX = 10000

local function append_entry(run, id, field, entry)
  local is_outcome = redis.call('XADD', keys.events(run), id, field, entry) == '1-0'
  local watchers = redis.call('HGETALL', keys.watchers(run))
  for i = 1, #watchers, 2 do
    if is_outcome or watchers[i + 1] == 'event' then
      -- The inbox of a process that has died expires, and is not made again.
      redis.call('XADD', watchers[i], 'NOMKSTREAM', 'MAXLEN', '~', LONGEST_INBOX, '0-*', 'run', run)
      redis.call('HDEL', keys.watchers(run), watchers[i])
    end
  end
end
