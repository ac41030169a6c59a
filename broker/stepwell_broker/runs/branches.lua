-- A workflow's call is a branch, whose state and revision lie in the run's hash beside its own.

-- It returns the fields for whatever has this name. A branch that is over has kept only its
-- revision, so what still comes for it goes to the run. `ids.branch_of` does the same.
local function state_fields(key, name)
  local number = string.match(name, '[t_]0_(%d+)')
  if number and read_fields(key, {'state:t0_' .. number}) then
    return 'rev:t0_' .. number, 'state:t0_' .. number
  end
  return 'rev', 'state'
end
