local lfs = require("lfs")
local support = require("spec.support")

local pages = { "README.md" }
for name in lfs.dir("docs") do
  pages[#pages + 1] = name:match("%.md$") and "docs/" .. name or nil
end
table.sort(pages)

local function anchors_of(path)
  local anchors = {}
  for heading in support.read_file(path):gmatch("\n#+ ([^\n]+)") do
    anchors[heading:lower():gsub("[^%w _-]", ""):gsub(" ", "-")] = true
  end
  return anchors
end

for _, page in ipairs(pages) do
  describe(page, function()
    local text, number = support.read_file(page), 0

    -- A program's `--> ` comments are the lines that it must print.
    for kind, code in text:gmatch("\n```lua([^\n]*)\n(.-\n)```") do
      number = number + 1
      it(("has an example %d that works"):format(number), function()
        assert(load(code))
        if kind == " fragment" then
          return
        end
        local dir = support.scratch_dir()
        support.write_file(dir .. "/example.lua", code)
        local chdir = ("require('lfs').chdir(%q)"):format(dir)
        local output = support.spawn({ support.lua, "-e", chdir, dir .. "/example.lua" }):succeed()
        for expected in code:gmatch("%-%-> ([^\n]*)") do
          assert.matches(expected, (output:gsub("\t", " ")), nil, true)
        end
      end)
    end

    it("links only to what exists", function()
      for target, anchor in text:gmatch("%]%(([^)#:]*)#?([^):]*)%)") do
        local path = target == "" and page or (page:match(".*/") or "") .. target
        assert(lfs.attributes(path), "no such file: " .. path)
        assert(anchor == "" or anchors_of(path)[anchor], "no such heading: " .. anchor)
      end
    end)
  end)
end
