-- Creating a run, and keeping its place in the lists.

local function is_live(status) return status == 'queued' or status == 'running' or status == 'waiting' end

local function index_run(run, agent, status, seq)
  write_score(keys.runs(status), run, seq)
  write_score(keys.runs(status, agent), run, seq)
end

local function unindex_run(run, agent, status)
  write_score(keys.runs(status), run, false)
  write_score(keys.runs(status, agent), run, false)
end

-- The run keeps the keys of its labels' indexes, which hold no space, for when it is deleted.
local function label_run(run, indexes)
  local seq, labels = read_fields(keys.run(run), {'seq', 'labels'})
  if not seq or labels then return end
  write_field(keys.run(run), 'labels', table.concat(indexes, ' '))
  for _, index in ipairs(indexes) do write_score(index, run, seq) end
end

local function unlabel_run(run, labels)
  for index in string.gmatch(labels, '%S+') do redis.call('ZREM', index, run) end
end

-- A run whose start is put off has no step yet, and so an empty record.
local function create_run(run, agent, state, input, record, headers)
  local key, seq = keys.run(run), whole(redis.call('INCR', keys.sequence))
  local status = record == '' and 'waiting' or 'queued'
  redis.call('HSET', key, 'v', FORMAT, 'rev', 0, 'state', state, 'agent', agent, 'status', status,
    'seq', seq, 'created', whole(now), 'input:', input, 'step:' .. FIRST_STEP, record)
  if record == '' then redis.call('HDEL', key, 'step:' .. FIRST_STEP) end
  if headers and headers ~= '' then redis.call('HSET', key, 'headers', headers) end
  index_run(run, agent, status, seq)
end
