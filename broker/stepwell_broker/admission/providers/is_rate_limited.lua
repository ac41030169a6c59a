-- Whether a step would be refused a permit now. It takes none.
-- ARGV[2..] step id, breaker or '', rate limit, the most calls at once, the most a minute,
--           the most tokens a minute, and the fewest that the call can need
-- Returns   1 if it must wait for one. An open breaker comes first, so then it is 0.
-- @include admission/providers/breakers
-- @include admission/providers/rate_limits
local id = ARGV[2]
if ARGV[3] ~= '' and breaker_state(ARGV[3], id) == 'open' then return 0 end
local at_once, a_minute, token_limit = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
local tokens = math.max(tonumber(ARGV[8]), tokens_needed(id))
return has_permit_for(id, ARGV[4], at_once, a_minute, token_limit, tokens) and 0 or 1
