-- Give a tree one of its files again, with a piece of it. Safe to repeat.
-- ARGV[2..] the root, the file's id and record, and the piece's number or 'url', with its value
-- Returns   nothing
-- @include files/owners
own_file(ARGV[2], ARGV[3], ARGV[4])
redis.call('HSETNX', keys.blob((split(ARGV[4]))), ARGV[5], ARGV[6])
