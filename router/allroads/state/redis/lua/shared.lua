-- Functions for all the other scripts. This file is prepended to each.

-- The memory that a record takes: its data, its index entry, and Redis's own share for the two.
local function size(entry, data_bytes) return data_bytes + #entry + 300 end

local function add_tally(seconds, start, field, amount)
  redis.call('ZADD', 'allroads:tallies:' .. seconds, start, start)
  redis.call('HINCRBYFLOAT', 'allroads:tallies:' .. seconds .. ':' .. start, field, amount)
end

-- The `correct` of a decision's feedback, or null.
local function feedback_on(id)
  return cjson.decode(redis.call('HGET', 'allroads:feedback', id) or '{"correct": null}').correct
end

local function count_overturn(overturn, buckets, amount)
  for _, bucket in ipairs(buckets) do
    add_tally(bucket[1], bucket[2], overturn.group .. '\t' .. overturn.name, amount)
  end
end

-- An index entry is a time of fixed width, then a JSON object.
local function entry_time(entry) return string.sub(entry, 1, 17) end
local function entry_id(entry) return cjson.decode(string.sub(entry, 18)).id end
