-- Whether a step would only be turned away at a provider's gate. It takes no slot.
-- ARGV[2..] step id, breaker, gate, the most calls at once, the most a minute
-- Returns   1 if it must wait at the gate. An open breaker comes first, so then it is 0.
local id = ARGV[2]
if breaker_state(ARGV[3], id) == 'open' then return 0 end
return may_pass(ARGV[4], id, tonumber(ARGV[5]), tonumber(ARGV[6])) and 0 or 1
