"""Long elementwise formulas: the sun's position, clear-sky light and the power of a tilted panel."""

import numpy as np

# Amplitude in radians, phase, and cycles a year.
DECLINATION_TERMS = np.array([[0.4060, 3.3155, 1], [0.0068, 3.2750, 2], [0.0031, 3.6434, 3], [0.0002, 1.1, 4]])


def cosd(degrees):
    return np.cos(np.radians(degrees))


def sind(degrees):
    return np.sin(np.radians(degrees))


def solar_position(day, latitude):
    year_angle = 2 * np.pi * day / 365.25
    declination = 0.0069
    for amplitude, phase, cycles in DECLINATION_TERMS:
        declination = declination + amplitude * np.cos(cycles * year_angle + phase)
    minutes_ahead = 9.87 * np.sin(2 * (year_angle - 1.39)) - 7.67 * np.sin(year_angle - 0.05)
    hour_angle = 360 * (day % 1 - 0.5) + minutes_ahead / 4
    height = sind(latitude) * np.sin(declination) + cosd(latitude) * np.cos(declination) * cosd(hour_angle)
    zenith = np.degrees(np.arccos(np.clip(height, -1, 1)))
    south = cosd(hour_angle) * sind(latitude) - np.tan(declination) * cosd(latitude)
    return zenith, (np.degrees(np.arctan2(sind(hour_angle), south)) + 180) % 360


def air_mass(zenith, altitude=0.0):
    zenith = np.where(zenith > 90, np.nan, zenith)
    return np.exp(-altitude / 8434.5) / (cosd(zenith) + 0.50572 * (96.07995 - zenith) ** -1.6364)


def clear_sky(zenith, mass, turbidity):
    thickness = 1 / (6.6296 + 1.7513 * mass - 0.1202 * mass**2 + 0.0065 * mass**3 - 0.00013 * mass**4 + 10)
    direct = np.nan_to_num(1361 * np.exp(-1.6 * turbidity * mass * thickness))
    diffuse = 0.035 * turbidity * direct * np.sqrt(np.maximum(cosd(zenith), 0))
    return {"direct": direct, "diffuse": diffuse, "global": diffuse + direct * np.maximum(cosd(zenith), 0)}


class Panel:
    def __init__(self, tilt, azimuth, watts, albedo=0.2):
        if not 0 <= tilt <= 90:
            raise ValueError("tilt is in degrees from the horizontal")
        self.tilt, self.azimuth, self.watts, self.albedo = tilt, azimuth, watts, albedo

    def power(self, zenith, azimuth, sky, air_temperature, wind_speed):
        facing = cosd(self.tilt) * cosd(zenith) + sind(self.tilt) * sind(zenith) * cosd(azimuth - self.azimuth)
        facing = np.clip(facing, 0, 1)
        transmitted = (1 - np.exp(-facing / 0.16)) / (1 - np.exp(-1 / 0.16))
        light = sky["direct"] * facing * transmitted + sky["diffuse"] * (1 + cosd(self.tilt)) / 2
        light += sky["global"] * self.albedo * (1 - cosd(self.tilt)) / 2
        cell_temperature = air_temperature + light * np.exp(-3.47 - 0.0594 * wind_speed) + light / 1000 * 3
        return self.watts * light / 1000 * (1 - 0.004 * (cell_temperature - 25))


def main(day, air_temperature, wind_speed, latitude=47.0):
    day = np.atleast_1d(day)
    if not np.isscalar(wind_speed) and len(wind_speed) != len(day):
        raise ValueError("wind_speed must be a number, or have a value for each time")
    zenith, azimuth = solar_position(day, latitude)
    sky = clear_sky(zenith, air_mass(zenith, altitude=400.0), turbidity=3.0)
    power = Panel(30.0, 180.0, 400.0).power(zenith, azimuth, sky, air_temperature, wind_speed)
    print(f"mean power {power.mean():.1f} W")
    return power


def make_arguments(rng, large):
    n = 525_600 if large else 288
    day = np.linspace(0, 365, n) if large else np.linspace(170, 171, n)
    return day, 15 + 5 * rng.standard_normal(n), rng.gamma(2, 1.5, n) if large else 2.0
