"""Write existing masks in other formats, under other names, with margins and on other scans."""
