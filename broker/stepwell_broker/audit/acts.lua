-- Note an act for the audit log, if there is a history to take it. acts.py makes the text.
-- @include history/owed

-- `input` is JSON. An act's score is its time in microseconds, and no two have the same.
local function note_act(act, input)
  if not act or act == '' then return end
  if string.sub(act, 1, 1) ~= '!' and not keeps_history() then return end
  local last = tonumber(redis.call('ZRANGE', keys.acts, -1, -1, 'WITHSCORES')[2]) or 0
  local at = math.max(clock[1] * 1000000 + clock[2], last + 1)
  redis.call('ZADD', keys.acts, 'NX', whole(at), string.sub(act, 2) .. '\n' .. (input or 'null'))
end

function writes.note_act(run, act, input_field)
  note_act(act, input_field ~= '' and redis.call('HGET', keys.run(run), input_field))
end
