from postroom_core.templates.layout.brand import Colors as Colors  # moved
