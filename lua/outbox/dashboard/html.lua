--- Penlight's templates, set to escape: `$(value)` is text, unless it is another template's result.
local display = require("outbox.display")
local escape_xml = require("pl.xml").xml_escape
local http = require("outbox.dashboard.http")
local template = require("pl.template")

local html = {}

local DIRECTORY = debug.getinfo(1, "S").source:match("^@(.*/)") .. "templates/"
local NAMES = "button chart confirm dead event events failures layout message overview pager search"

---@class outbox.Markup
---@field source string
local Markup = {}

---@param value any
---@return string
local function escape(value)
  if getmetatable(value) == Markup then
    return value.source
  end
  return escape_xml(display.visible(tostring(value), true))
end

---@param name string
---@return string
local function read(name)
  local file <close> = assert(io.open(DIRECTORY .. name))
  return file:read("a")
end

--- What every template can use besides its own values.
local shared = {
  display = display,
  link = http.link,
  ipairs = ipairs,
  concat = table.concat,
  stylesheet = setmetatable({ source = read("style.css") }, Markup),
}

---@param source string
---@param name string
---@return fun(values: table): outbox.Markup
function html.compile(source, name)
  local compiled = assert(template.compile(source, { chunk_name = "=" .. name }))
  assert(compiled.env.__tostring, "this release of Penlight cannot be made to escape")
  compiled.env.__tostring = escape
  return function(values)
    return setmetatable({ source = assert(compiled:render(values, shared)) }, Markup)
  end
end

--- The templates by name. They are read now, since a host may change its directory or root later.
---@type table<string, fun(values: table): outbox.Markup>
html.templates = {}
shared.templates = html.templates
for name in NAMES:gmatch("%S+") do
  html.templates[name] = html.compile(read(name .. ".html"), name .. ".html")
end

return html
