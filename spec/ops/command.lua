-- Runs the `outbox` command as a user would.
local outbox = require("outbox")
local support = require("spec.support")

local command = {}

local function words_for(place, ...)
  local words =
    { support.lua, "bin/outbox", "--db", place.url, "--spool-dir", place.dir .. "/spool" }
  return table.move({ ... }, 1, select("#", ...), #words + 1, words)
end

function command.start(place, ...)
  return support.spawn(words_for(place, ...))
end

-- As one line for a shell.
function command.line(place, ...)
  local words = words_for(place, ...)
  for index, word in ipairs(words) do
    words[index] = support.quote(word)
  end
  return ("LD_PRELOAD=%s %s"):format(support.preload or "", table.concat(words, " "))
end

-- Returns its standard output, its exit status and its standard error.
function command.feed(place, input, ...)
  local dir = support.scratch_dir()
  support.write_file(dir .. "/in", input)
  local line = ("%s <%s/in 2>%s/errors"):format(command.line(place, ...), dir, dir)
  local output, status = support.shell(line)
  return output, status, support.read_file(dir .. "/errors")
end

function command.run(place, ...)
  return command.feed(place, "", ...)
end

-- Returns its standard output, and fails unless it ends well.
function command.output(place, ...)
  local output, status, errors = command.run(place, ...)
  assert(status == 0, errors)
  return output
end

function command.json(place, ...)
  return outbox.decode(command.output(place, "--json", ...))
end

-- Returns all that it shows on a terminal.
function command.on_terminal(place, ...)
  local line = "TERM=xterm NO_COLOR= script --quiet --command %s /dev/null </dev/null"
  return (support.shell(line:format(support.quote(command.line(place, ...)))))
end

-- Events 1 to 4. "index" has delivered all, and "mail" has given up on the even ones.
function command.with_dead_letters(place)
  local box = place:open({ retry = { attempts = 1 } })
  support.collect(box, "index", "*")
  support.collect(box, "mail", "*", nil, function(event)
    assert(event.payload.n % 2 == 1, "mailbox is full")
  end)
  local ids = support.emit_many(box, 4)
  support.drain(box)
  return box, ids
end

return command
