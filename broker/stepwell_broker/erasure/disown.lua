-- Take files from their owner now. Safe to repeat.
-- ARGV[2..] the owner, and the files' ids
-- Returns   nothing
-- @include files/owners
for i = 3, #ARGV do disown_file(ARGV[2], ARGV[i]) end
