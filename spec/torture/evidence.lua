-- Reads a run's journals into tables, and judges nothing.
local journal = require("spec.torture.journal")

local evidence = {}

-- The end of an id tells it from the others, in much less memory.
function evidence.digest(id)
  return tonumber(id:sub(-12), 16)
end

local function integers(text)
  local a, b = text:match("^(%-?%d+) ?(%d*)")
  return tonumber(a), tonumber(b)
end

local function read_child(found, status)
  found.forks = found.forks + 1
  if status ~= "0" and status ~= "-9" then
    table.insert(found.harms, "a forked child ended with " .. status)
  end
end

-- `ids[n]` is what emit returned, or false if it raised. `fates[n]` is whether the host committed.
local function read_stream(found, path, is_host)
  local stream = { ids = {}, fates = is_host and {} or nil, rows = {}, last = 0 }
  local function decide(range, fate)
    local first, last = integers(range)
    for n = first, last do
      stream.fates[n] = stream.fates[n] ~= false and fate
    end
  end
  journal.read(path, {
    began = function(at)
      stream.began = tonumber(at)
    end,
    emitted = function(rest)
      stream.last = integers(rest)
      stream.ids[stream.last] = evidence.digest(rest)
    end,
    refused = function(rest)
      stream.last, found.refusals = integers(rest), found.refusals + 1
      stream.ids[stream.last] = false
    end,
    committed = function(range)
      decide(range, true)
    end,
    rolled_back = function(range)
      decide(range, false)
    end,
    failed = function(rest)
      local since, at = integers(rest)
      table.insert(found.host_failures, { since = since, at = at, text = rest })
    end,
    harmed = function(what)
      table.insert(found.harms, what)
    end,
    child = function(status)
      read_child(found, status)
    end,
  })
  return stream
end

-- For one subscription and stream, by event: when it was first finished and in which spell, when it
-- first failed, and the spells of all that finished it again.
local function deliveries_of(found, name, stream)
  found.deliveries[name] = found.deliveries[name] or {}
  local streams = found.deliveries[name]
  streams[stream] = streams[stream] or { finished = {}, spells = {}, tried = {}, repeats = {} }
  return streams[stream]
end

local function delivery_readers(found, current_spell)
  local function read(rest)
    local name, stream, n, at = rest:match("^(%S+) (%d+) (%d+) (%d+)")
    return deliveries_of(found, name, tonumber(stream)), tonumber(n), tonumber(at)
  end
  return {
    tried = function(rest)
      local made, n, at = read(rest)
      made.tried[n] = math.min(made.tried[n] or at, at)
    end,
    finished = function(rest)
      local made, n, at = read(rest)
      local spell, earlier = current_spell(), made.finished[n]
      if earlier then
        made.repeats[n] = made.repeats[n] or { made.spells[n] }
        table.insert(made.repeats[n], spell)
      end
      made.finished[n], made.spells[n] = math.min(earlier or at, at), spell
    end,
  }
end

-- A spell is `settled` if it ended well, and `lost[name]` if a lease was lost in it.
local function read_worker(found, path)
  local spell = { lost = {} }
  local readers = delivery_readers(found, function()
    return spell
  end)
  function readers.spell(at)
    spell.ended = tonumber(at)
    spell = { lost = {} }
    table.insert(found.spells, spell)
  end
  function readers.settled()
    spell.settled = true
  end
  function readers.lost(name)
    spell.lost[name] = true
  end
  function readers.resent(id)
    found.resent[evidence.digest(id)] = true
  end
  function readers.child(status)
    read_child(found, status)
  end
  journal.read(path, readers)
  return spell
end

local function read_driver(found, path, last_spells)
  journal.read(path, {
    harmed = function(what)
      table.insert(found.harms, what)
    end,
    killed = function(rest)
      local number, at = integers(rest)
      if last_spells[number] then
        last_spells[number].ended = at
      end
    end,
    calm = function(at)
      found.calm_at = tonumber(at)
    end,
    over = function(at)
      found.over_at = tonumber(at)
    end,
    outage = function(rest)
      table.insert(found.outages, { integers(rest) })
    end,
    row = function(rest)
      local stream, n = integers(rest)
      found.streams[stream].rows[n] = true
    end,
  })
end

function evidence.read(dir)
  local found = { forks = 0, refusals = 0 }
  for name in ("streams deliveries spells resent harms host_failures outages"):gmatch("%S+") do
    found[name] = {}
  end
  for _, role in ipairs({ "producer", "host" }) do
    for number, path in pairs(journal.list(dir, role)) do
      found.streams[number] = read_stream(found, path, role == "host")
    end
  end
  local last_spells, unknown_spell = {}, {}
  for number, path in pairs(journal.list(dir, "worker")) do
    last_spells[number] = read_worker(found, path)
  end
  for _, path in pairs(journal.list(dir, "receiver")) do
    journal.read(
      path,
      delivery_readers(found, function()
        return unknown_spell
      end)
    )
  end
  read_driver(found, dir .. "/driver-0", last_spells)
  return found
end

return evidence
