-- Forget which turn of a session was the last, unless it has a live one.
-- ARGV[2]   its key
-- Returns   nothing | the id of its live turn
local turn = redis.call('LINDEX', keys.session_turns(ARGV[2]), 0)
if turn then return turn end
redis.call('DEL', keys.last_turn(ARGV[2]))
