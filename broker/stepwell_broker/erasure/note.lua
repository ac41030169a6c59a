-- Add to an erasure's notes and its report, and keep dispatchers away from it. Safe to repeat.
-- ARGV[2..] its key, that of its report, its id, for how many ms, and JSON of [field, value, the
--           report's field or '', what that gets] for each note. A number is added to it.
-- Returns   1, or 0 if the erasure is over
local key, report = ARGV[2], ARGV[3]
if redis.call('HGET', key, 'id') ~= ARGV[4] then return 0 end
redis.call('ZADD', keys.erasures, whole(now + ARGV[5]), key)
for _, note in ipairs(cjson.decode(ARGV[6])) do
  if redis.call('HSETNX', key, note[1], note[2]) == 1 and note[3] ~= '' then
    redis.call(type(note[4]) == 'number' and 'HINCRBY' or 'HSET', report, note[3], note[4])
  end
end
return 1
