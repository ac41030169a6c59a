-- Give an owner some of another's files. Safe to repeat.
-- ARGV[2..] who has them, who gets them, in how many ms that one must be a run to keep them,
--           and the ids
-- Returns   the ids that the first doesn't have
-- @include files/owners
local from, to, missing = ARGV[2], ARGV[3], {}
for i = 5, #ARGV do
  local record = redis.call('HGET', keys.files(from), ARGV[i])
  if record then
    own_file(to, ARGV[i], record)
  else
    missing[#missing + 1] = ARGV[i]
  end
end
if redis.call('EXISTS', keys.run(to)) == 0 then release_files(to, now + ARGV[4]) end
return missing
