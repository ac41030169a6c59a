-- A counter that would overflow must not stop a commit half way, hence pcall.
function writes.count(_, series, amounts)
  for measure, amount in pairs(amounts) do
    redis.pcall('HINCRBY', keys.counters, measure .. ' ' .. series, amount)
  end
end
