-- Emits through the spool, in bursts. Now and then it flushes, or forks a child that emits too.
local journal = require("spec.torture.journal")
local plan = require("spec.torture.plan")
local role = require("spec.torture.roles.common")
local system = require("spec.system")
local uv = require("luv")

local box = role.open()

local function begin_stream(stream)
  local note, n = journal.open(role.journals, "producer", stream), 0
  note("began %d", journal.now())
  return note,
    function(count)
      for _ = 1, count do
        n = n + 1
        local accepted, result = pcall(role.emit, box, stream, n)
        if not accepted then
          note("refused %d %s", n, journal.one_line(result))
          break
        end
        note("emitted %d %s", n, result)
      end
      return n
    end
end

local ENDINGS = {
  function() end,
  function()
    box:close()
  end,
  function()
    uv.kill(uv.os_getpid(), "sigkill")
  end,
}

local function fork(stream)
  local ending, child = ENDINGS[math.random(#ENDINGS)], system.fork()
  if child == 0 then
    select(2, begin_stream(stream))(math.random(200))
    ending()
    os.exit(0)
  end
  return system.wait(child)
end

local first_stream, forks = role.number * plan.STREAMS_A_PROCESS, 0
local note, emit = begin_stream(first_stream)
while true do
  role.pace(emit(math.random(role.rate // 20 + 1)))
  local chance = math.random(40)
  if chance == 1 and forks + 1 < plan.STREAMS_A_PROCESS then
    forks = forks + 1
    note("child %d", fork(first_stream + forks))
  elseif chance == 2 then
    box:flush()
  end
end
