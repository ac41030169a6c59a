-- Let go of what Redis held for trees that have left SQL. Safe to repeat: each note is used once.
-- ARGV[2..] for each tree: its root, and the history's name as the owner of its files
-- Returns   nothing
-- @include batches/totals
-- @include files/owners
-- @include tenants/totals
for i = 2, #ARGV, 2 do
  local root, stored = ARGV[i], redis.call('HGET', keys.leaving_history, ARGV[i])
  if stored then
    local note = cjson.decode(stored)
    release_files(ARGV[i + 1], now)
    if note.batch then take_from_batch(note.batch, note.status, note.batch_cost) end
    if note.tenant then take_from_tenant(note.tenant, note.runs, note.tenant_cost) end
    if note.session and redis.call('GET', keys.last_turn(note.session)) == root then
      redis.call('DEL', keys.last_turn(note.session))
    end
    redis.call('HDEL', keys.leaving_history, root)
  end
end
