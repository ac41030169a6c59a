-- Find the runs that are in each of several unions of indexes, newest first.
-- A run has one score in all of them, so each union skips to where the last one stood. The work
-- then goes by the smallest union.
-- ARGV[2..] the score to go on from or '', how many, JSON of the unions as lists of keys
-- Returns   {{{run, score}...}, the score to go on from, or nil at the end}
local MOST_SEEKS = 2000
local count, unions = tonumber(ARGV[3]), cjson.decode(ARGV[4])
local found, seeks = {}, 0

local function newest(union, most)
  local run, score
  for _, index in ipairs(union) do
    local row = redis.call('ZREVRANGEBYSCORE', index, whole(most), '-inf', 'WITHSCORES', 'LIMIT', 0, 1)
    if row[1] and (not run or tonumber(row[2]) > score) then run, score = row[1], tonumber(row[2]) end
  end
  seeks = seeks + #union
  return run, score
end

local at, agreed, turn = (tonumber(ARGV[2]) or 2 ^ 53) - 1, 0, 0
while #found < count and seeks < MOST_SEEKS do
  turn = turn % #unions + 1
  local run, score = newest(unions[turn], at)
  if not run then return {found, false} end
  agreed = score == at and agreed + 1 or 1
  at = score
  if agreed == #unions then
    found[#found + 1] = {run, score}
    at, agreed = score - 1, 0
  end
end
return {found, at + 1}
