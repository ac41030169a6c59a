-- Find where a time falls in the order of the runs, which is that of their creation.
-- ARGV[2..] the time, and the indexes to look in
-- Returns   the lowest score of a run that was created then or later, or nil
local time, lowest = tonumber(ARGV[2]), false
for i = 3, #ARGV do
  local low, high = 0, redis.call('ZCARD', ARGV[i])
  while low < high do
    local middle = math.floor((low + high) / 2)
    local run, score = unpack(redis.call('ZRANGE', ARGV[i], middle, middle, 'WITHSCORES'))
    if (tonumber(redis.call('HGET', keys.run(run), 'created')) or 0) >= time then
      high, lowest = middle, math.min(lowest or math.huge, tonumber(score))
    else
      low = middle + 1
    end
  end
end
return lowest
