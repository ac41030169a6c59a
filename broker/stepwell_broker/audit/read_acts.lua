-- Read a slice of the acts that are not in SQL yet.
-- ARGV[2..] 'newest' or 'oldest' first, and the score to go on from or ''
-- Returns   act, score, act, score...
local MOST_ACTS, MOST_BYTES, AT_ONCE = 200, 512 * 1024, 4
local newest, rows, bytes = ARGV[2] == 'newest', {}, 0
local command, last = newest and 'ZREVRANGEBYSCORE' or 'ZRANGEBYSCORE', newest and '-inf' or '+inf'
local from = ARGV[3] ~= '' and '(' .. ARGV[3] or (newest and '+inf' or '-inf')
while #rows < 2 * MOST_ACTS and bytes < MOST_BYTES do
  local some = redis.call(command, keys.acts, from, last, 'WITHSCORES', 'LIMIT', 0, AT_ONCE)
  if #some == 0 then break end
  for i = 1, #some, 2 do
    rows[#rows + 1], rows[#rows + 2] = some[i], whole(tonumber(some[i + 1]))
    bytes = bytes + #some[i]
  end
  from = '(' .. rows[#rows]
end
return rows
