-- What a commit can write to a run itself. writes.py explains each, and gives its arguments.
-- @include admission/waitlists
-- @include batches/totals
-- @include commit/next_claim
-- @include files/owners
-- @include history/owed
-- @include runs/following/notify
-- @include runs/records
-- @include runs/signals
-- @include tenants/totals

function writes.set_field(run, field, value) write_field(keys.run(run), field, value) end

function writes.delete_fields(run, fields)
  for _, field in ipairs(fields) do write_field(keys.run(run), field, false) end
end

function writes.drop_files(run, ids)
  for _, id in ipairs(ids) do disown_file(run, id) end
end

function writes.move_field(run, field, to)
  local value = redis.call('HGET', keys.run(run), field)
  if not value then return end
  redis.call('HSET', keys.run(run), to, value)
  redis.call('HDEL', keys.run(run), field)
end

function writes.append_message(run, message) redis.call('RPUSH', keys.transcript(run), message) end

function writes.append_entry(_, to, id, field, entry) append_entry(to, id, field, entry) end

function writes.set_status(run, agent, old, new)
  local seq, batch, tenant = read_fields(keys.run(run), {'seq', 'batch', 'tenant'})
  unindex_run(run, agent, old)
  index_run(run, agent, new, seq)
  write_field(keys.run(run), 'status', new)
  if batch then
    add_to_batch(batch, old, -1)
    add_to_batch(batch, new, 1)
  end
  if tenant then
    unindex_for_tenant(run, tenant, old)
    index_for_tenant(run, tenant, new, seq)
  end
end

function writes.add_batch_cost(_, root, amount) add_batch_cost(root, amount) end

function writes.add_labels(_, to, indexes) label_run(to, indexes) end

function writes.enqueue_step(run, step, record, delay, waitlist, need)
  local id, key = run .. ':' .. step, keys.run(run)
  write_field(key, 'step:' .. step, record)
  if waitlist ~= '' then
    write_field(key, 'parked:' .. step, waitlist)
    join_waitlist(waitlist, id, need)
  elseif delay > 0 then
    redis.call('ZADD', keys.delayed, now + delay, id)
  else
    enqueue_or_claim(id, record)
  end
end

function writes.drop_step(run, step)
  local id, key = run .. ':' .. step, keys.run(run)
  local fields = {'step:' .. step, 'lease:' .. step, 'parked:' .. step, 'seat:' .. step, 'resent:' .. step}
  local record, token, waitlist, seat = read_fields(key, fields)
  if token then
    write_score(keys.leases, id, false)
  elseif record then
    dequeue(id, record)
    redis.call('ZREM', keys.delayed, id)
  end
  if waitlist then leave_waitlist(waitlist, id) end
  if seat then let_go_of_seat(run, place_of(record).tenant) end
  writes.delete_fields(run, fields)
end

function writes.send_signal(_, to, name, signal, due) send_signal(to, name, signal, due) end

function writes.cancel_signal(run, name)
  write_field(keys.run(run), 'signal:' .. name, false)
  write_score(keys.timers, run .. ':' .. name, false)
end

function writes.add_pending(run, id, indexes, place)
  local seq = redis.call('HGET', keys.run(run), place) or redis.call('INCR', keys.sequence)
  for _, index in ipairs(indexes) do redis.call('ZADD', index, seq, id) end
end

function writes.remove_pending(run, id, indexes, place)
  local seq = place ~= '' and redis.call('ZSCORE', indexes[1], id)
  if seq then redis.call('HSET', keys.run(run), place, seq) end
  for _, index in ipairs(indexes) do redis.call('ZREM', index, id) end
end

function checks.room_for_child(_, caps)
  for _, cap in ipairs(caps) do
    local born = tonumber(redis.call('HGET', keys.run(cap.run), 'descendants')) or 0
    if born >= cap.most then return {'too many descendants'} end
  end
end

function writes.create_child(run, child, root, agent, state, input, record, caps)
  for _, cap in ipairs(caps) do redis.call('HINCRBY', keys.run(cap.run), 'descendants', 1) end
  local headers, tenant = unpack(redis.call('HMGET', keys.run(run), 'headers', 'tenant'))
  create_run(child, agent, state, input, record, headers)
  if tenant then join_tenant(child, tenant) end
  redis.call('RPUSH', keys.tree(root), child)
  enqueue_or_claim(child .. ':' .. FIRST_STEP, record)
end

function writes.retain_until(run, due)
  write_score(keys.retained, run, due)
  if keeps_history() then owe_copy(run) end
end

function writes.copy_again(run, root) owe_again(run, root) end

function checks.key_is_unused(_, key)
  if redis.call('EXISTS', key) == 1 then return {'overtaken'} end
end

function writes.remember_key(_, key, value, ttl) redis.call('SET', key, value, 'PX', ttl) end
