-- Change or remove some of a session's messages, unless a turn is half copied.
-- ARGV[2..] its key, and the changes: see lists.lua
-- Returns   1 | 0 if it is no longer as it was read
-- @include erasure/sessions/lists
if redis.call('HEXISTS', ARGV[2], 'copying_at') == 1 then return 0 end
return change_messages(keys.session_messages(ARGV[2]), 3) and 1 or 0
