-- Store feedback, and move the tallies from what it replaces.
local job = cjson.decode(ARGV[1])
local earlier = cjson.decode(redis.call('HGET', 'allroads:feedback', job.id) or '{"correct": null}').correct
local correct = cjson.decode(job.feedback).correct
redis.call('HSET', 'allroads:feedback', job.id, job.feedback)

local function count(condition) return condition and 1 or 0 end
for _, bucket in ipairs(job.buckets) do
  local seconds, start = unpack(bucket)
  add_tally(seconds, start, job.group .. '\tgraded', count(correct ~= cjson.null) - count(earlier ~= cjson.null))
  add_tally(seconds, start, job.group .. '\tcorrect', count(correct == true) - count(earlier == true))
end
