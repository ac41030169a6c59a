-- Take their files from the owners that are gone, a batch of files at a time.
-- Returns   1 if there may be more
-- @include dispatcher/due
-- @include files/owners
local left = BATCH
local due, more = due_by(keys.file_owners, now)
for _, entry in ipairs(due) do
  local owner, session = string.match(entry, '^(%S+) ?(%S*)$')
  local is_there = redis.call('EXISTS', keys.run(owner)) == 1
    or (session ~= '' and redis.call('HGET', session, 'files') == owner)
  local cursor = '0'
  while not is_there and redis.call('EXISTS', keys.files(owner)) == 1 do
    if left <= 0 then return 1 end
    local page = redis.call('HSCAN', keys.files(owner), cursor, 'COUNT', BATCH)
    for i = 1, #page[2], 2 do disown_file(owner, page[2][i]) end
    cursor, left = page[1], left - #page[2] / 2
  end
  redis.call('ZREM', keys.file_owners, entry)
end
return more
