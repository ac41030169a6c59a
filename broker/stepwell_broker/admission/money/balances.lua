-- Read accounts as they stand in their current periods.
-- ARGV[2..] their keys
-- Returns   for each: {format, or 0 if there is no such account; limit; period; spent; reserved;
--           1 if its runs wait when it is spent; how many steps do}
-- @include admission/money/accounts
local balances = {}
for i = 2, #ARGV do
  local money = read_account(ARGV[i])
  balances[i - 1] = {tonumber(money.format) or 0, money.limit, money.period, money.spent,
    money.reserved, money.waits and 1 or 0, money.waits and count_paused(ARGV[i]) or 0}
end
return balances
