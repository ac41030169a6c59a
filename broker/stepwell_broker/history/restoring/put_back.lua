-- Put back a part of a run, unless it is there. Its hash comes last, and makes it exist.
-- ARGV[2..] the root, the run, 'begin' | 'messages' | 'entries' | 'fields', how many of those come
--           before this part, and then the messages, or each entry's id, field and value, or
--           each field and value
-- Returns   nothing
local root, run, kind, before = ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])
if redis.call('EXISTS', keys.run(run)) == 1 then return end
if kind == 'begin' then
  if run ~= root then redis.call('RPUSH', keys.tree(root), run) end
elseif kind == 'messages' then
  if redis.call('LLEN', keys.transcript(run)) ~= before then return end
  redis.call('RPUSH', keys.transcript(run), unpack(ARGV, 6))
elseif kind == 'entries' then
  if redis.call('XLEN', keys.events(run)) ~= before then return end
  for i = 6, #ARGV, 3 do redis.call('XADD', keys.events(run), unpack(ARGV, i, i + 2)) end
else
  for i = 6, #ARGV, 1000 do
    redis.call('HSET', keys.run(run), unpack(ARGV, i, math.min(i + 999, #ARGV)))
  end
end
