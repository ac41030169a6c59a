-- Writes to hashes and sorted sets that are put off until the script ends, so that many become one
-- command. Any direct command on a key sends what was put off first, so no script sees a difference.
local server = redis
local MOST_ARGUMENTS = 2000
local ON_SEVERAL_KEYS = {DEL = true, EXISTS = true, UNLINK = true}

-- By key. A hash has the `values` that were read or written, and the fields that have `changed`.
-- A sorted set has its new scores. What is absent, or to be removed, is false.
local hashes, scores, last_added = {}, {}, {}
-- Functions to call, once each, before the script ends.
local at_the_end = {}

local function call_in_parts(command, key, arguments)
  for from = 1, #arguments, MOST_ARGUMENTS do
    server.call(command, key, unpack(arguments, from, math.min(#arguments, from + MOST_ARGUMENTS - 1)))
  end
end

local function flush(key)
  local hash, members, set, gone = hashes[key], scores[key], {}, {}
  hashes[key], scores[key], last_added[key] = nil, nil, nil
  if hash then
    for field in pairs(hash.changed) do
      local value = hash.values[field]
      if value then set[#set + 1], set[#set + 2] = field, value else gone[#gone + 1] = field end
    end
  else
    for member, score in pairs(members) do
      if score then set[#set + 1], set[#set + 2] = score, member else gone[#gone + 1] = member end
    end
  end
  call_in_parts(hash and 'HSET' or 'ZADD', key, set)
  call_in_parts(hash and 'HDEL' or 'ZREM', key, gone)
end

local redis = setmetatable({}, {__index = server})
function redis.call(command, ...)
  if ON_SEVERAL_KEYS[command] then
    for _, key in ipairs({...}) do
      if hashes[key] or scores[key] then flush(key) end
    end
  else
    local key = ...
    if hashes[key] or scores[key] then flush(key) end
  end
  return server.call(command, ...)
end

local function hash_at(key)
  local hash = hashes[key]
  if not hash then
    hash = {values = {}, changed = {}}
    hashes[key] = hash
  end
  return hash
end

-- Like HMGET. If Redis must be asked, it is asked for the fields in `soon` as well.
local function read_fields(key, fields, soon)
  local values, unknown = hash_at(key).values, {}
  for _, field in ipairs(fields) do
    if values[field] == nil then unknown[#unknown + 1] = field end
  end
  if unknown[1] then
    for _, field in ipairs(soon and soon() or {}) do
      if values[field] == nil then unknown[#unknown + 1] = field end
    end
    for i, value in ipairs(server.call('HMGET', key, unpack(unknown))) do values[unknown[i]] = value end
  end
  local found = {}
  for i, field in ipairs(fields) do found[i] = values[field] end
  return unpack(found)
end

-- A value is a string, or false to delete the field.
local function write_field(key, field, value)
  local hash = hash_at(key)
  if hash.values[field] ~= value then hash.values[field], hash.changed[field] = value, true end
end

-- A score of false removes the member.
local function write_score(key, member, score)
  local members = scores[key]
  if not members then
    members = {}
    scores[key] = members
  end
  members[member] = score
  if score then last_added[key] = member end
end

-- Whether a sorted set is sure to have a member, without asking Redis.
local function was_just_added_to(key) return last_added[key] and scores[key][last_added[key]] end

-- Each part is forgotten before it is done, so another call goes on after one that has failed.
local function end_script()
  for finish in pairs(at_the_end) do
    at_the_end[finish] = nil
    finish()
  end
  for key in pairs(hashes) do flush(key) end
  for key in pairs(scores) do flush(key) end
end

-- Redis's pcall would turn a command's error into text, without its code.
local function try(body) return xpcall(body, function(problem) return problem end) end

-- Redis undoes no direct command of a script that fails, so what was put off must arrive too.
local function run_script(body)
  local is_done, reply = try(body)
  repeat
    local has_ended, problem = try(end_script)
    if is_done and not has_ended then is_done, reply = false, problem end
  until has_ended
  if not is_done then error(reply, 0) end
  return reply
end
