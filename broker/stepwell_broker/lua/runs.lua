-- Creating a run, and keeping its place in the lists.

local function index_run(run, agent, status, seq)
  redis.call('ZADD', ns .. 'runs:' .. status, seq, run)
  redis.call('ZADD', ns .. 'runs:' .. status .. ':' .. agent, seq, run)
end

local function unindex_run(run, agent, status)
  redis.call('ZREM', ns .. 'runs:' .. status, run)
  redis.call('ZREM', ns .. 'runs:' .. status .. ':' .. agent, run)
end

local function create_run(run, agent, state, input, record, headers)
  local seq = whole(redis.call('INCR', ns .. 'sequence'))
  redis.call('HSET', run_key(run), 'v', FORMAT, 'rev', 0, 'state', state, 'agent', agent,
    'status', 'queued', 'seq', seq, 'created', whole(now), 'input:', input, 'step:m1', record)
  if headers and headers ~= '' then redis.call('HSET', run_key(run), 'headers', headers) end
  index_run(run, agent, 'queued', seq)
end
