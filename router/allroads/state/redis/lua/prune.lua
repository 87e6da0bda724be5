-- Carry out a PruneBatch, oldest first, and return the counts of a Deleted.
-- The first write is always a deletion, since a full Redis refuses the script otherwise.
local job = cjson.decode(ARGV[1])
local bytes = tonumber(redis.call('GET', 'allroads:bytes') or 0)
local bytes_before, rows = bytes, 0
local counts = {texts = 0, decisions = 0, audits = 0, feedback = 0}

-- An infinite limit arrives as null.
local until_time, until_size = tonumber(job.until_time) or math.huge, tonumber(job.until_size) or -math.huge

local function next_entry(name, start)
  return redis.call('ZRANGEBYLEX', 'allroads:index:' .. name, start, '+', 'LIMIT', 0, 1)[1]
end

local function delete(name, entry)
  local id = entry_id(entry)
  bytes = bytes - size(entry, redis.call('HSTRLEN', 'allroads:' .. name, id))
  redis.call('ZREM', 'allroads:index:' .. name, entry)
  counts[name] = counts[name] + redis.call('HDEL', 'allroads:' .. name, id)
  if name == 'decisions' then counts.feedback = counts.feedback + redis.call('HDEL', 'allroads:feedback', id) end
end

-- The text is a record's last field. It is cut off, since cjson would round numbers in writing them again.
local function drop_text(id)
  local record, at = redis.call('HGET', 'allroads:decisions', id) or '', 0
  while true do
    at = string.find(record, ',"text":', at + 1, true)
    if not at then return end
    local bare = string.sub(record, 1, at) .. '"text":null}'
    if bare == record then return end
    -- If the result is not valid JSON, the match was a nested field of the same name.
    if pcall(cjson.decode, bare) then
      redis.call('HDEL', 'allroads:decisions', id)
      redis.call('HSET', 'allroads:decisions', id, bare)
      bytes, counts.texts = bytes - #record + #bare, counts.texts + 1
      return
    end
  end
end

-- An audit's recording is cut out in the same way. Of its fields, only `served` and `overturn` come later.
local function drop_recording(id)
  local record = redis.call('HGET', 'allroads:audits', id) or ''
  local _, at = string.find(record, ',"recording":', 1, true)
  if not at then return end
  local head, bare = string.sub(record, 1, at) .. 'null'
  repeat
    at = string.find(record, ',"served":', at + 1, true)
    bare = head .. (at and string.sub(record, at) or '}')
  until not at or pcall(cjson.decode, bare)
  redis.call('HDEL', 'allroads:audits', id)
  redis.call('HSET', 'allroads:audits', id, bare)
  bytes = bytes - #record + #bare
end

local function is_unlabelled(id)
  if redis.call('HEXISTS', 'allroads:audits', id) + redis.call('HEXISTS', 'allroads:feedback', id) > 0 then
    return false
  end
  -- The first match is the record's own field, since the text comes last.
  local compared = string.match(redis.call('HGET', 'allroads:decisions', id) or '', '"cheap_was_worse":(%a+)')
  return compared == nil or compared == 'null'
end

-- A step that leaves records behind continues from its mark. One that deletes everything needs none.
local step = job.step
local mark = step.labelled ~= 'delete' and (redis.call('HGET', 'allroads:marks', step.name) or '')
local has_more = false
while true do
  local name, entry = 'decisions', next_entry('decisions', '(' .. (mark or ''))
  local audit = not mark and next_entry('audits', '-')
  if audit and (not entry or entry_time(audit) < entry_time(entry)) then name, entry = 'audits', audit end
  if not entry or tonumber(entry_time(entry)) > until_time or bytes <= until_size then break end
  has_more = rows >= job.max_rows or bytes_before - bytes >= job.max_bytes
  if has_more then break end
  rows = rows + 1
  local id = entry_id(entry)
  local action = (mark and is_unlabelled(id)) and step.unlabelled or step.labelled
  if action == 'delete' then
    delete(name, entry)
    if name == 'decisions' and audit and entry_id(audit) == id then delete('audits', audit) end
  elseif action == 'drop_text' then
    drop_text(id)
    drop_recording(id)
  end
  mark = mark and entry
end
if mark and rows > 0 then
  redis.call('HDEL', 'allroads:marks', step.name)
  redis.call('HSET', 'allroads:marks', step.name, mark)
end
if bytes ~= bytes_before then redis.call('SET', 'allroads:bytes', bytes) end
return {counts.texts, counts.decisions, counts.audits, counts.feedback, has_more and 1 or 0}
