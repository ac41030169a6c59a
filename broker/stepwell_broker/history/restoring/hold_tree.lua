-- Keep a tree in Redis for a while, or whatever part of it is there or is about to be put back.
-- ARGV[2..] the root, and for how many ms
-- Returns   1 if the whole tree is there
local root, due = ARGV[2], whole(now + ARGV[3])
if redis.call('EXISTS', keys.run(root)) == 1 then
  redis.call('HSET', keys.run(root), 'held', due)
  return 1
end
-- Should the caller die, these clear up after it.
redis.call('ZADD', keys.retained, due, root)
redis.call('ZADD', keys.file_owners, due, root)
return 0
