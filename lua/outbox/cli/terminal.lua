--- All that the command writes. Whatever text passes through here is made safe for a terminal.
local display = require("outbox.display")
local exit = require("outbox.cli.exit")
local outbox = require("outbox")
local uv = require("luv")

local terminal = {}

local STDOUT, STDERR = 1, 2
local PROGRESS_EVERY_NS = 200e6

---@param descriptor integer
---@return boolean
function terminal.is_attached(descriptor)
  return uv.guess_handle(descriptor) == "tty"
end

local has_escapes = os.getenv("TERM") ~= "dumb"
local has_colour = has_escapes
  and terminal.is_attached(STDOUT)
  and (os.getenv("NO_COLOR") or "") == ""
local shows_progress = has_escapes and terminal.is_attached(STDERR)
local progress = { due = uv.hrtime() + PROGRESS_EVERY_NS, shown = false }

local function clear_progress()
  if progress.shown then
    progress.shown = false
    io.stderr:write("\r\27[K")
  end
end

--- Shows how far long work has got, on a line that the next output replaces.
---@param count integer
---@param noun string
---@param verb string
function terminal.progress(count, noun, verb)
  if shows_progress and uv.hrtime() >= progress.due then
    progress.due, progress.shown = uv.hrtime() + PROGRESS_EVERY_NS, true
    io.stderr:write(("\r%s %s…\27[K"):format(verb, display.counted(count, noun)))
  end
end

---@param written any
---@param problem? string
local function check_written(written, problem)
  if not written then
    exit.with(exit.FAILED, "cannot write the output: %s", problem)
  end
end

--- For text that is safe already.
---@param ... string
function terminal.write(...)
  clear_progress()
  check_written(io.stdout:write(...))
end

function terminal.flush()
  check_written(io.stdout:flush())
end

--- Writes a line on standard error.
---@param text string
function terminal.tell(text)
  clear_progress()
  io.stdout:flush()
  io.stderr:write(display.visible(text) .. "\n")
end

local STYLES = { bold = "1", faint = "2", red = "31", green = "32", yellow = "33" }
local STYLE_OF_WORD = {
  ok = "green",
  delivered = "green",
  pending = "yellow",
  retrying = "yellow",
  paused = "yellow",
  warning = "yellow",
  discarded = "faint",
}

--- Text, or text with a style.
---@alias outbox.cli.Cell string|{ [1]: string, style: string }

--- A status or a state, in its colour.
---@param word string
---@return outbox.cli.Cell
function terminal.badge(word)
  return { word, style = STYLE_OF_WORD[word] or "red" }
end

---@param cell outbox.cli.Cell
---@return string text
---@return integer width
local function render(cell)
  local text = display.visible(type(cell) == "table" and cell[1] or cell --[[@as string]])
  local style = has_colour and type(cell) == "table" and STYLES[cell.style]
  return style and ("\27[%sm%s\27[0m"):format(style, text) or text, utf8.len(text) or #text
end

--- Writes its cells as one line.
---@param ... outbox.cli.Cell
function terminal.line(...)
  local cells = {}
  for index, cell in ipairs({ ... }) do
    cells[index] = render(cell)
  end
  terminal.write(table.concat(cells), "\n")
end

--- Writes text of many lines, each after `margin`, so that none can pass for the command's own.
---@param margin string
---@param text string
function terminal.quote(margin, text)
  for line in text:gsub("\r\n", "\n"):gsub("\t", "  "):gsub("\n$", ""):gmatch("[^\n]*") do
    terminal.line({ margin, style = "faint" }, line)
  end
end

--- Writes rows in columns. A heading that starts with ">" has its column aligned to the right.
---@param rows outbox.cli.Cell[][]
---@param headings? string[]
function terminal.columns(rows, headings)
  local widths, to_right, header = {}, {}, {}
  for index, heading in ipairs(headings or {}) do
    to_right[index], header[index] = heading:find("^>"), { heading:match(">?(.*)"), style = "bold" }
  end
  rows = table.move(rows, 1, #rows, headings and 2 or 1, { headings and header })
  for _, row in ipairs(rows) do
    for index, cell in ipairs(row) do
      widths[index] = math.max(widths[index] or 0, (select(2, render(cell))))
    end
  end
  for _, row in ipairs(rows) do
    local cells = {}
    for index, cell in ipairs(row) do
      local text, width = render(cell)
      local padding = (" "):rep(widths[index] - width)
      cells[index] = to_right[index] and padding .. text or text .. padding
    end
    terminal.write(table.concat(cells, "  "):match("^.*%S") or "", "\n")
  end
end

---@param value any
---@return string json on one line
function terminal.encode(value)
  return display.unhide(outbox.encode(value))
end

---@param value any
function terminal.json(value)
  terminal.write(terminal.encode(value), "\n")
end

--- Writes an outcome: as JSON if that was asked for, and otherwise as a sentence.
---@param args { json?: boolean }
---@param value table
---@param sentence string
function terminal.outcome(args, value, sentence)
  if args.json then
    terminal.json(value)
  else
    terminal.line(sentence)
  end
end

return terminal
