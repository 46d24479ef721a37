-- The behaviour of spec/webhooks/server.lua in a run: it fails some requests, and delays others.
local journal = require("spec.torture.journal")

local note

return function(request, journals, number)
  if request.path == "/hanging" then
    return nil
  elseif not note then
    note = journal.open(journals, "receiver", number)
    math.randomseed(number)
  end
  local stream, n = request.body:match('"data":%[(%d+),(%d+),')
  local chance = math.random(50)
  note("%s hook %d %d %d", chance == 1 and "tried" or "finished", stream, n, journal.now())
  return chance == 1 and 500 or chance == 2 and { delay_ms = 5 } or 204
end
