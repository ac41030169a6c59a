-- Take the blobs outside Redis that have no owner, for the caller to delete.
-- Each stays listed until it is deleted. Putting it off keeps other dispatchers away.
-- ARGV[2]   for how many ms to put each off
-- Returns   for each, the blob and its store's URL with a space between
-- @include dispatcher/due
local due = due_by(keys.unowned_blobs, now, 50)
for _, entry in ipairs(due) do
  redis.call('ZADD', keys.unowned_blobs, whole(now + ARGV[2]), entry)
end
return due
