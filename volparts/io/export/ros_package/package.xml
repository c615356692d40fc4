<?xml version="1.0"?>
<package format="3">
  <name>volparts_assets</name>
  <version>1.0.0</version>
  <description>The files that the URDFs beside this folder refer to. volparts wrote them.</description>
  <maintainer email="nobody@example.com">Nobody</maintainer>
  <license>Unspecified</license>
  <buildtool_depend>ament_cmake</buildtool_depend>
  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
