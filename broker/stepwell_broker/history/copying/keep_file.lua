-- Say where a tree's file is, and have the history own it if that is an object store.
-- Safe to repeat.
-- ARGV[2..] the root, the history's name as an owner, the file's id
-- Returns   {its record, its store's URL or nil} | nil if the tree has no such file
-- @include files/owners
local record = redis.call('HGET', keys.files(ARGV[2]), ARGV[4])
if not record then return false end
local url = redis.call('HGET', keys.blob((split(record))), 'url')
if url then own_file(ARGV[3], ARGV[4], record) end
return {record, url}
